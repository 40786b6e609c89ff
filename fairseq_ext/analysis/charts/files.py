"""Marks the charts that we write, so that a later command replaces them and no other picture."""

import zlib
from pathlib import Path

from fairseq_ext.errors import UserError

KINDS = ("svg", "png", "pdf")

_SVG_MARK = b"<!-- Drawn by fairseq-ext. -->"
_PNG_TEXT = b"tEXtSoftware\0fairseq-ext"
_PNG_MARK = (
    (len(_PNG_TEXT) - 4).to_bytes(4, "big") + _PNG_TEXT + zlib.crc32(_PNG_TEXT).to_bytes(4, "big")
)
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_PDF_MARK = b"% Drawn by fairseq-ext.\nstartxref"

# The first release left no mark. These are traces of vl-convert, and words of our charts alone.
_VEGA_SVG = b'xlink" version="1.1" class="marks"'
_VEGA_PNG = b"pHYs\0\0\x0b\x13\0\0\x0b\x13"
_OUR_WORDS = (b">LCA of the ", b">share a module with<", b">nats<")


def kind_of(path: Path) -> str:
    kind = path.suffix.lower().lstrip(".")
    if kind not in KINDS:
        raise UserError(f"a chart is written as .svg, .png or .pdf, which {path} is not")
    return kind


def marked(image: bytes) -> bytes:
    if image.endswith(_PNG_END):
        return image.removesuffix(_PNG_END) + _PNG_MARK + _PNG_END
    if image.startswith(b"%PDF"):  # a comment after the last object moves none of them
        return _PDF_MARK.join(image.rsplit(b"startxref", 1))
    return image + _SVG_MARK


def is_our_chart(path: Path, replacement: bytes, named_by_us: bool = False) -> bool:
    """Tell whether we drew the file at `path`.

    An unmarked chart of vl-convert counts if it has our words or our name, or is `replacement`.
    """
    image = path.read_bytes()
    if image.endswith(_PNG_MARK + _PNG_END) or _PDF_MARK in image[-64:]:
        return True
    if _VEGA_SVG in image[:120]:  # an editor rewrites the start, though it may keep our mark
        return named_by_us or any(sign in image for sign in (_SVG_MARK, *_OUR_WORDS))
    is_vega_png = image[37:].startswith(_VEGA_PNG) and image[58:].startswith(b"IDAT\x78\x01")
    return (is_vega_png and named_by_us) or marked(image) == replacement
