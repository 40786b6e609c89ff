"""Arguments and output that several commands have in common."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from fairseq_ext.errors import UserError

Model = Annotated[Path, typer.Argument(help="A checkpoint, a run folder or an exported folder.")]
Models = Annotated[
    Path,
    typer.Argument(help="A checkpoint, a run folder or an exported folder; a:b for an ensemble."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Chart = Annotated[Path | None, typer.Option(help="Also draw it, to this .svg, .png or .pdf file.")]
Beam = Annotated[int, typer.Option(help="Width of the beam.")]
_OWN = "default: the model's own, or else"
OwnBeam = Annotated[int | None, typer.Option(help=f"Width of the beam ({_OWN} 5).")]
LengthPenalty = Annotated[
    float | None,
    typer.Option("--lenpen", "--length-penalty", help=f"Above 1 favours longer output ({_OWN} 1)."),
]
BatchSize = Annotated[int, typer.Option(help="Sentences decoded at once.")]
MinLen = Annotated[int | None, typer.Option(help=f"The fewest tokens of a translation ({_OWN} 1).")]
MaxLenA = Annotated[
    float | None, typer.Option(help="A source of x tokens gets at most a x + b (default: 0).")
]
MaxLenB = Annotated[
    int | None,
    typer.Option(help="That b (default: 200). With neither flag, the model's own limit, or 2 x."),
]
NoRepeat = Annotated[
    int | None, typer.Option(help=f"Never write an n-gram of so many tokens twice ({_OWN} 0: off).")
]
RepetitionPenalty = Annotated[
    float | None, typer.Option(help=f"Above 1 discourages writing a token again ({_OWN} 1).")
]
Threads = Annotated[
    int | None,
    typer.Option(help="CPU threads (default: OMP_NUM_THREADS, or else the cores at hand)."),
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N (default: a GPU if there is one).")
]
Dtype = Annotated[
    str | None,
    typer.Option(help="float32, float16 or bfloat16; for CTranslate2 also int8 or int8_float16."),
]
Depth = Annotated[
    int | None, typer.Option(help="Run so many layers of the stack that was trained to lose some.")
]
SubwordModel = Annotated[
    Path | None,
    typer.Option(
        help="The SentencePiece model or BPE codes that you split the training text with."
    ),
]


def parse_numbers(text: str | None, flag: str) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.split(",")))
    except ValueError:
        raise UserError(f"{flag} takes numbers with commas between, not '{text}'") from None


def new_progress() -> Progress:
    return Progress(console=Console(stderr=True))


def new_table(first: str, *numbers: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table


def print_table(table: Table) -> None:
    """Print at full width, so that no figure is cut short; users' text is not read as markup."""
    Console(file=sys.stdout, width=10_000, markup=False, emoji=False, highlight=False).print(table)


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, ensure_ascii=False))
