"""The entry point of ``fairseq-ext``."""

import logging
import os
import sys
import warnings
from argparse import Namespace
from typing import Annotated

import typer

from fairseq_ext.allocator import keep_freed_memory
from fairseq_ext.cli import (
    compare,
    convert,
    demo,
    depths,
    download,
    evaluate,
    export,
    extract,
    flags,
    layers,
    lca,
    prepare,
    report,
    sharing,
    shrink,
    step,
    teach,
    tradeoff,
    translate,
)
from fairseq_ext.errors import UserError
from fairseq_ext.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo.demo,
    download.download,
    extract.extract,
    prepare.prepare,
    flags.flags,
    layers.layers,
    depths.depths,
    lca.lca,
    sharing.sharing,
    evaluate.evaluate,
    compare.compare,
    tradeoff.tradeoff,
    report.report,
    export.export,
    translate.translate,
    convert.convert,
    teach.teach,
    shrink.shrink,
):
    app.command()(command)
app.command(hidden=True)(step.step)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    user_dir: Annotated[
        str | None, typer.Option(help="Your package, if a model needs what it registers.")
    ] = None,
) -> None:
    """Everything around fairseq-train --user-dir fairseq_ext: data before it, models after it."""
    if user_dir is not None:
        from fairseq.utils import import_user_module

        import_user_module(Namespace(user_dir=user_dir))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


class _Handler(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # which a progress bar replaces, to print above itself
        super().emit(record)


def main(arguments: list[str] | None = None) -> None:
    # Before fairseq is imported, as it would otherwise set up logging its own way.
    handler = _Handler()
    handler.setFormatter(_Formatter())
    handler.addFilter(lambda r: r.levelno >= logging.WARNING or r.name.startswith("fairseq_ext"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # fairseq's own layers cause this one, and the user can do nothing about it.
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    keep_freed_memory()
    try:
        app(arguments, prog_name="fairseq-ext")
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        where = f": {os.fsdecode(error.filename)}" if error.filename else ""
        sys.exit(f"error: {error.strerror or error}{where}")
