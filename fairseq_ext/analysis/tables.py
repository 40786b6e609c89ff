"""Tables for other programs. Text stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from tabulate import tabulate

Cell = str | float | None

# tabulate's own escapes lack several of these.
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    # After a line end, LaTeX would read these as its arguments.
    "[": "{[}",
    "*": "{*}",
} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


def to_csv(rows: Sequence[Mapping[str, Cell]]) -> str:
    """Write CSV, with an apostrophe before text that a spreadsheet would run as a formula."""

    def cell(value: Cell) -> Cell:
        is_risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
        return f"'{value}" if is_risky else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(cell, row) for row in [rows[0], *(each.values() for each in rows)])
    return text.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&$~])", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def to_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return _tabulate("pipe", markdown_text, header, rows)


def to_latex(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write a ``tabular`` with the rules of the package booktabs."""
    table = _tabulate("latex_raw", latex_text, header, rows)
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        table = table.replace(r"\hline", rule, 1)
    return table


def _tabulate(
    style: str, escape: Callable[[str], str], header: Sequence[str], rows: Iterable[Sequence[str]]
) -> str:
    titles, *cells = ([escape(cell) for cell in row] for row in (header, *rows))
    alignment = ["left"] + ["right"] * (len(header) - 1) if cells else None
    return tabulate(cells, titles, style, disable_numparse=True, colalign=alignment) + "\n"
