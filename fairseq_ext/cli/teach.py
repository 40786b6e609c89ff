from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext import shrinking
from fairseq_ext.cli import shared
from fairseq_ext.corpus.discovery.choosing import list_names
from fairseq_ext.formats.databin import SPLITS
from fairseq_ext.shrinking import TeachOptions, TextOptions

TEXT = "The text"
_FILES = "a path, a glob or SOURCE,TARGET. Repeat it for several."

Text = Annotated[
    Path, Argument(help="A folder, an archive or a file of text, with or without translations.")
]
LangPairs = Annotated[str, Option(help="As in en-de,en-fr.")]
Train = Annotated[
    list[str] | None, Option(help=f"The training text: {_FILES}", rich_help_panel=TEXT)
]
Valid = Annotated[
    list[str] | None, Option(help=f"The validation set: {_FILES}", rich_help_panel=TEXT)
]
Test = Annotated[list[str] | None, Option(help=f"The test set: {_FILES}", rich_help_panel=TEXT)]
General = Annotated[
    list[str] | None, Option(help="Text of other kinds to mix into training.", rich_help_panel=TEXT)
]
KeepReferences = Annotated[
    bool,
    Option(
        "--keep-references/--replace-references",
        help="Where the training text has translations, use them or the teacher's.",
        rich_help_panel=TEXT,
    ),
]
HeldOut = Annotated[
    int,
    Option(
        help="Sentences to carve for a missing valid or test set; at most 10% each.",
        rich_help_panel=TEXT,
    ),
]
Columns = Annotated[
    str | None, Option(help="A table's columns: 2,3 or en=2,es=3.", rich_help_panel=TEXT)
]
Encoding = Annotated[
    str | None, Option(help="Of the files that are not UTF-8.", rich_help_panel=TEXT)
]


def teach(
    model: Annotated[str, Argument(help="The teacher: any model that translate or convert takes.")],
    text: Text,
    lang_pairs: LangPairs,
    out: Annotated[Path, Option(help="The data-bin to write.")],
    beam: shared.OwnBeam = None,
    subword_model: Annotated[
        Path | None,
        Option(help="The student's vocabulary, as for prepare (default: the teacher's)."),
    ] = None,
    train: Train = None,
    valid: Valid = None,
    test: Test = None,
    general: General = None,
    keep_references: KeepReferences = TeachOptions.keep_references,
    held_out: HeldOut = TextOptions.held_out,
    columns: Columns = None,
    encoding: Encoding = None,
    device: shared.Device = None,
    threads: shared.Threads = None,
) -> None:
    """Have a model translate source text into a data-bin, for a student to train on."""
    options = TeachOptions(
        text=TextOptions(
            train=tuple(train or ()),
            valid=tuple(valid or ()),
            test=tuple(test or ()),
            general=tuple(general or ()),
            held_out=held_out,
            columns=columns,
            encoding=encoding,
        ),
        keep_references=keep_references,
        beam=beam,
        subword_model=subword_model,
        device=device,
        threads=threads,
    )
    with shared.new_progress() as progress:
        taught = shrinking.teach(model, text, lang_pairs, out, options, progress)
    table = shared.new_table("pair", *SPLITS)
    for pair, kept in taught.kept.items():
        table.add_row(pair, *(f"{count:,}" for count in kept.values()))
    shared.print_table(table)
    print(f"Read {list_names(taught.files)}. The teacher: {taught.engine}, beam {taught.beam}.")
    for line in left_out(taught.dropped, taught.unused):
        print(line)
    if taught.without_references:
        print(
            f"The targets of {', '.join(taught.without_references)} are the teacher's, "
            "so scores on them measure agreement with it, and not quality."
        )
    print(f"Wrote {out}.")


def left_out(dropped: dict[str, int], unused: list[str]) -> Iterator[str]:
    yield from (f"Dropped {count:,}: {reason}" for reason, count in dropped.items())
    if unused:
        yield f"Not used: {list_names(unused)}"
