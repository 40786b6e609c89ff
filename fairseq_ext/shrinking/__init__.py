"""Makes a translation model small and fast, and measures what it kept.

`running` calls the steps of ``shrink`` in their order: `teaching`, `choosing`, `making` and
`verifying`. They share a `job`, whose state lets each one resume.
"""

from os import PathLike, fspath
from pathlib import Path

from rich.progress import Progress

from fairseq_ext.errors import refuse
from fairseq_ext.formats.shrunk import Shrunk
from fairseq_ext.shrinking.options import ShrinkOptions, TeachOptions, TextOptions
from fairseq_ext.shrinking.summary import Taught
from fairseq_ext.text.languages import parse_pairs

__all__ = ["ShrinkOptions", "TeachOptions", "TextOptions", "shrink", "teach"]

_Path = str | PathLike[str]


def shrink(
    model: _Path,
    text: _Path,
    lang_pairs: str,
    out: _Path,
    options: ShrinkOptions | None = None,
    progress: Progress | None = None,
) -> Shrunk:
    """Do what ``fairseq-ext shrink`` does, and return the content of ``shrink.json``.

    A model that misses its targets raises nothing: look at `Shrunk.holds` and `Shrunk.misses`.
    """
    options, pairs = options or ShrinkOptions(), parse_pairs(lang_pairs)
    refuse("cannot shrink with these flags", options.conflicts(Path(text), pairs))

    from fairseq_ext.shrinking.running import run_job  # loads torch

    progress = progress or Progress(disable=True)
    return run_job(fspath(model), Path(text), pairs, Path(out), options, progress)


def teach(
    model: _Path,
    text: _Path,
    lang_pairs: str,
    out: _Path,
    options: TeachOptions | None = None,
    progress: Progress | None = None,
) -> Taught:
    """Write the data-bin of ``fairseq-ext teach``, and return what became of the text."""
    options, pairs = options or TeachOptions(), parse_pairs(lang_pairs)
    refuse("cannot teach with these flags", options.conflicts(Path(text), pairs))

    from fairseq_ext.shrinking.data_bin import write_taught  # loads torch

    progress = progress or Progress(disable=True)
    return write_taught(fspath(model), Path(text), pairs, Path(out), options, progress)
