"""The kinds of file as which a chart is written."""

from pathlib import Path

from fairseq_ext.errors import UserError

KINDS = ("svg", "png", "pdf")


def kind_of(path: Path) -> str:
    kind = path.suffix.lower().lstrip(".")
    if kind not in KINDS:
        raise UserError(f"a chart is written as .svg, .png or .pdf, which {path} is not")
    return kind
