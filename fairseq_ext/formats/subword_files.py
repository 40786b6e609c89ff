"""Gives a model the subword model that its user trained it with."""

from contextlib import suppress
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import SUBWORD_MODEL, TOKENIZER
from fairseq_ext.formats.description import SPECIAL_SYMBOLS, Description
from fairseq_ext.formats.exported import BPE_CODES
from fairseq_ext.text.subwords import BpeCodes, JsonSubwords, Subwords, open_subwords

# The right model produces every symbol but runs of rare characters, which it passes on whole.
_LEAST_SHARE_PRODUCED = 0.8


def find_subword_file(path: Path) -> Path:
    """Return `path`, or the subword model in it if it is a data-bin or an exported folder."""
    for file in (path, path / SUBWORD_MODEL, path / TOKENIZER, path / BPE_CODES):
        if file.is_file():
            return file
    raise UserError(f"--subword-model: there is no subword model at {path}")


def adopt_subword_file(description: Description, path: Path) -> None:
    """Put a subword model or BPE codes in `description`, if they fit its source words."""
    file = find_subword_file(path)
    stored = file.read_bytes()
    codes = stored.decode(errors="replace").replace("\r\n", "\n").rstrip("\n") + "\n"
    splitter = _splitter(stored, codes)
    if splitter is None:
        raise UserError(f"{file} is neither a SentencePiece model nor a file of BPE codes")
    symbols = description.source_words[len(SPECIAL_SYMBOLS) :]
    words = [word for word in symbols if len(word) > 1 and not word.startswith("madeupword")]
    foreign = [word for word in words if not splitter.can_produce(word)]
    if len(words) - len(foreign) < _LEAST_SHARE_PRODUCED * len(words):
        raise UserError(
            f"{file} is not the subword model of this model's source text: it cannot produce "
            f"{len(foreign)} of its {len(words)} subwords, such as '{foreign[0]}'"
        )
    description.subword_model = None if isinstance(splitter, BpeCodes) else stored
    description.bpe_codes = codes if isinstance(splitter, BpeCodes) else None


def _splitter(stored: bytes, codes: str) -> Subwords | JsonSubwords | BpeCodes | None:
    with suppress(ValueError):
        return BpeCodes(codes)
    with suppress(RuntimeError):
        return open_subwords(stored) if stored else None
    return None
