"""The addresses of public corpora, and fetching them."""

import gzip
import hashlib
import logging
import zlib
from pathlib import Path
from typing import NamedTuple

import pooch
import requests

from fairseq_ext.corpus.archives import SUFFIXES, check_archive
from fairseq_ext.corpus.public import manythings
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)

_SECONDS_OF_SILENCE = 60


class Corpus(NamedTuple):
    site: str
    files: dict[str, str | None]
    """The SHA-256 of each file, if it is known. That of a compressed text is taken of the text."""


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
            "test_2016_flickr.cs.gz": "45adb85f688de8407fddcbe1b36dca15d12aab868149b337e2576f2d6d2ff8d8",
            "test_2016_flickr.de.gz": "4be6b5b3236b79c25475c6bb829800a7ce559e9ba7a1f6c2394fe4d40be46d16",
            "test_2016_flickr.en.gz": "399a4382932c1aadd3ceb9bef1008d388a64c76d4ae4e9d4728c6f4301cac182",
            "test_2016_flickr.fr.gz": "cb3160d69b002bb638e66cc7612fcd56cb0af82eadc9c142dedc438afb885ef6",
            "train.cs.gz": "2be68b38c8d586ff4f54eb13cc6e1baaaa053695b3f070d3038303a47f2268da",
            "train.de.gz": "2c2b73fd2b548fbcde3a875e0a78d6ee94d498bfdee6bd3eae3945779e9ddf72",
            "train.en.gz": "460a15fbd157e34a7a9957ee388c1ca247fe47af3ef25fb50442af6c274e0fc6",
            "train.fr.gz": "5925a3c18f1587b6b54b87743106e6e8ab93618edb6f65d19eac0621f853a10d",
            "val.cs.gz": "d53827e469b0a1ca8d57e9e26b2b64c4bc4b33f5479c7b03ae87ae5c882c3e33",
            "val.de.gz": "660e09eb7e1da2f856ea13ee5ad3cf6d36b3d5b0b733c857e94c5747a3dfc660",
            "val.en.gz": "1f2a23d992769b5b3d209b0a10dd0b77c08cceb1f20dfb97ed0aafa49d107227",
            "val.fr.gz": "5304e444d842e962b2dda4d816b70b22a1765b15401642b7ca37a67477e708dc",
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
        _check_sum(path, str(path), sha256, "remove it")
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
        found = _check_sum(Path(file), url, sha256, "try again")
        if sha256 is None:
            logger.info("%s was not held to a checksum; its SHA-256 is %s", url, found)

    failures = []
    pooch.get_logger().setLevel("WARNING")
    for name in names:
        try:
            return Path(
                pooch.retrieve(site + name, None, name, folder, downloader=transfer_and_check)
            )
        except (requests.RequestException, UserError) as error:
            failures.append(str(error))
    raise UserError(
        f"cannot download {' or '.join(names)}: {'; '.join(failures)}. "
        "Name another site with --mirror, or fetch it yourself and give its path"
    )


def _check_sum(path: Path, name: str, sha256: str | None, way_out: str) -> str:
    is_compressed_text = name.endswith(".gz") and not name.endswith(SUFFIXES)
    try:
        if is_compressed_text:
            found = hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()
        else:
            found = pooch.file_hash(str(path), "sha256")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(f"{name} is cut off, or is not a .gz file; {way_out}") from None
    if sha256 not in (None, found):
        raise UserError(
            f"{name} has the checksum {found}, not {sha256}; {way_out}, "
            "or pass --no-checksum if you trust this copy"
        )
    return found
