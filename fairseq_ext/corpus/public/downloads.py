"""The addresses of public corpora, and fetching them."""

from pathlib import Path
from typing import NamedTuple

import pooch
import requests

from fairseq_ext.corpus.archives import SUFFIXES, check_archive
from fairseq_ext.corpus.public import manythings
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair

_SECONDS_OF_SILENCE = 60
_TRUST = "or pass --no-checksum if you trust this copy"


class Corpus(NamedTuple):
    site: str
    files: dict[str, str | None]
    """The SHA-256 of each file, if it is known."""


CORPORA = {
    # Its archives change with each export, so there is no sum to hold them to.
    "tatoeba": Corpus("https://www.manythings.org/anki/", {}),
    "ted": Corpus(
        "http://phontron.com/data/",
        {"ted_talks.tar.gz": "03457b9ebc6d60839f1a48c5a03c940266aff78b81fcda4c6d9e2a5a7fb670ae"},
    ),
    "ted-pairs": Corpus(
        "http://www.phontron.com/data/",
        {
            "qi18naacl-dataset.tar.gz": "216a86c3df4d4f522856fe9b920ff5be6b394d769cc88974ae8f9f5546953bbc"
        },
    ),
    "iwslt14": Corpus("https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/", {"de-en.tgz": None}),
    "iwslt15": Corpus(
        "https://nlp.stanford.edu/projects/nmt/data/iwslt15.en-vi/",
        {
            "train.en": "c26dfeed74b6bf3752f5ca552f2412456f0de153f7c804df8717931fb3a5c78a",
            "train.vi": "707206edf2dc0280273952c7b70544ea8a1363aa69aaeb9d70514b888dc3067d",
            "tst2012.en": "b8fbcd0d4199d41276421d1f7228298df67dd9e2c5c134c2ee8cdf3ec27801e2",
            "tst2012.vi": "01004078b3f36b0c46e81b65fc6851230b3c823405c76d1d82ef3b786b512ff0",
            "tst2013.en": "3860ce60bc5b85d96cc2d3d580cf1bc9d62440e939c1b964676d3607c4e8f1df",
            "tst2013.vi": "29af16842808da2812b8fd4d47fc05d082ba870e60ab7755090ad04b380994cd",
        },
    ),
    "multi30k": Corpus(
        "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/",
        {
            "test_2016_flickr.cs.gz": "200a4a74cc9560f051924abb9803be008d1908d77f747e9141aeb86dfd2797f1",
            "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
            "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
            "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
            "train.cs.gz": "a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077",
            "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
            "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
            "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
            "val.cs.gz": "b63226e05c4bd5dd6a42897d74b86a1b9d2c31498252c572b1ea7f7996927fcc",
            "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
            "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
            "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
        },
    ),
}


def download(
    corpus: str, pairs: list[Pair], folder: Path, mirror: str | None = None, checksum: bool = True
) -> list[Path]:
    """Fetch what is not in `folder` yet. A file that fails a check never arrives there."""
    if corpus not in CORPORA:
        raise UserError(
            f"there is no corpus '{corpus}' to download; there are {', '.join(CORPORA)}"
        )
    site, files = CORPORA[corpus]
    site = mirror.rstrip("/") + "/" if mirror else site
    if corpus == "tatoeba":
        if not pairs:
            raise UserError("choose Tatoeba's archives with --lang-pairs, as in en-es,en-fr")
        return [_fetch(site, manythings.archive_names(pair), None, folder) for pair in pairs]
    if corpus == "multi30k" and pairs:
        languages = {language for pair in pairs for language in pair}
        files = {name: sha for name, sha in files.items() if name.split(".")[1] in languages}
    return [_fetch(site, [name], sha if checksum else None, folder) for name, sha in files.items()]


def _fetch(site: str, names: list[str], sha256: str | None, folder: Path) -> Path:
    """Fetch the first of `names` that the site has."""
    for path in (folder / name for name in names if (folder / name).exists()):
        if sha256 and (found := pooch.file_hash(str(path))) != sha256:  # pooch would overwrite it
            raise UserError(f"{path} has the checksum {found}, not {sha256}; remove it, {_TRUST}")
        return path
    # Some sites turn away the default user agents of Python's libraries.
    transfer = pooch.HTTPDownloader(
        progressbar=True, headers={"User-Agent": "fairseq-ext"}, timeout=_SECONDS_OF_SILENCE
    )

    def transfer_and_check(url: str, file: str, _: object) -> None:
        transfer(url, file, None)
        with Path(file).open("rb") as stream:
            if stream.read(512).lstrip().lower().startswith((b"<!doctype html", b"<html")):
                raise UserError(f"{url} sent a web page in place of the file")
        if url.endswith(SUFFIXES):
            check_archive(Path(file), url)

    failures = []
    pooch.get_logger().setLevel("WARNING")
    for name in names:
        try:
            return Path(
                pooch.retrieve(site + name, sha256, name, folder, downloader=transfer_and_check)
            )
        except (requests.RequestException, UserError) as error:
            failures.append(str(error))
        except ValueError as error:  # how pooch reports a wrong checksum
            raise UserError(f"{error} Try again, {_TRUST}") from None
    raise UserError(
        f"cannot download {' or '.join(names)}: {'; '.join(failures)}. "
        "Name another site with --mirror, or fetch it yourself and give its path"
    )
