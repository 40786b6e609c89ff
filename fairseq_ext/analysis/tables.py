"""Tables for other programs. Text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    # After a line end, LaTeX would read these as its arguments.
    "[": "{[}",
    "*": "{*}",
} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""

    def cell(value: Any) -> Any:
        is_risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
        return f"'{value}" if is_risky else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(cell, row) for row in [rows[0], *(each.values() for each in rows)])
    return text.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&$~])", r"\\\1", " ".join(text.split()))


def to_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |\n"

    return line(header) + "|---" + "|--:" * (len(header) - 1) + "|\n" + "".join(map(line, rows))


def to_latex(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Needs the package booktabs."""

    def line(cells: Sequence[str]) -> str:
        escaped = ("".join(_LATEX.get(mark, mark) for mark in " ".join(c.split())) for c in cells)
        return " & ".join(escaped) + r" \\"

    columns = "l" + "r" * (len(header) - 1)
    top = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(header), r"\midrule"]
    return "\n".join([*top, *map(line, rows), r"\bottomrule", r"\end{tabular}", ""])
