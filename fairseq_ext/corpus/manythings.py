"""Tatoeba's sentence pairs as manythings.org serves them: ``spa-eng.zip`` holds ``spa.txt``."""

import zipfile
from pathlib import Path

from babel.core import get_global

from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Pair

SITE = "https://www.manythings.org/anki/"


def codes(language: str) -> list[str]:
    """The three-letter codes that may stand for `language` in a file name."""
    aliases = get_global("language_aliases").items()
    long = [code for code, short in aliases if short == language and len(code) == 3]
    return sorted(long) or [language]


def foreign_language(pair: Pair) -> str | None:
    """The language that a pair sets beside English."""
    others = [language for language in pair if language not in ("en", "eng")]
    return others[0] if len(others) == 1 else None


def download(pair: Pair, folder: Path, site: str = SITE) -> Path:
    """Fetch the archive of `pair` into `folder`, unless it is there.

    The archives change with each export of Tatoeba, so there is no checksum to hold them to.
    """
    import pooch
    import requests

    language = foreign_language(pair)
    if language is None:
        raise UserError(f"manythings.org pairs every language with English, so it has no {pair}")
    names = [f"{code}-eng.zip" for code in codes(language)]
    if present := [folder / name for name in names if (folder / name).exists()]:
        return present[0]
    # The site turns away the default user agents of Python's libraries.
    fetch = pooch.HTTPDownloader(progressbar=True, headers={"User-Agent": "fairseq-ext"})

    def fetch_archive(url: str, file: str, _: object) -> None:
        fetch(url, file, None)
        if not zipfile.is_zipfile(file):
            raise requests.RequestException(f"{url} did not send a zip archive")

    failures = []
    pooch.get_logger().setLevel("WARNING")
    for name in names:
        try:
            return Path(pooch.retrieve(site + name, None, name, folder, downloader=fetch_archive))
        except requests.RequestException as error:
            failures.append(str(error))
    raise UserError(
        f"cannot download {pair} ({'; '.join(failures)}). "
        f"Fetch its archive from {site} with a browser, and pass the folder that holds it"
    )
