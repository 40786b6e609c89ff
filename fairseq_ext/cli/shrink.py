import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fairseq_ext import shrinking
from fairseq_ext.cli import shared, teach
from fairseq_ext.formats import shrunk
from fairseq_ext.shrinking import ShrinkOptions as Defaults
from fairseq_ext.shrinking import TextOptions, wording

_FINE = "Finer control"


def shrink(
    model: Annotated[str, Argument(help="A Hugging Face folder or name, a checkpoint or a run.")],
    text: teach.Text,
    lang_pairs: teach.LangPairs,
    out: Annotated[Path, Option(help="The folder to write. The model is OUT/model.")],
    speedup: Annotated[
        float, Option(help="How many times as fast as the original it must be.")
    ] = Defaults.speedup,
    max_loss: Annotated[
        float, Option(help="How much BLEU it may lose against the original.")
    ] = Defaults.max_loss,
    min_agreement: Annotated[
        float, Option(help="Without references: the least chrF against the original's output.")
    ] = Defaults.min_agreement,
    minutes: Annotated[
        float, Option(help="The time for the whole job. Run it again with more, and it goes on.")
    ] = Defaults.minutes,
    as_json: shared.AsJson = False,
    train: teach.Train = None,
    valid: teach.Valid = None,
    test: teach.Test = None,
    also_test: Annotated[
        list[str] | None,
        Option(
            help="Text of another kind to score, but not to judge by.", rich_help_panel=teach.TEXT
        ),
    ] = None,
    general: teach.General = None,
    keep_references: teach.KeepReferences = Defaults.keep_references,
    held_out: teach.HeldOut = TextOptions.held_out,
    columns: teach.Columns = None,
    encoding: teach.Encoding = None,
    depths: Annotated[
        str | None,
        Option(help="The only decoder depths to try, as in 2,50%.", rich_help_panel=_FINE),
    ] = None,
    keep_vocabulary: Annotated[
        bool, Option("--keep-vocabulary", help="Remove no words.", rich_help_panel=_FINE)
    ] = False,
    always_train: Annotated[
        bool,
        Option(
            "--always-train", help="Train even if a narrower beam is enough.", rich_help_panel=_FINE
        ),
    ] = False,
    updates: Annotated[
        int | None,
        Option(help="Train for so many updates, however long they take.", rich_help_panel=_FINE),
    ] = None,
    lr: Annotated[
        float | None,
        Option(
            help="The peak rate, as a share of each weight's size; by default, by trials.",
            rich_help_panel=_FINE,
        ),
    ] = None,
    seed: Annotated[int, Option(help="Orders the batches.", rich_help_panel=_FINE)] = Defaults.seed,
    restart: Annotated[
        bool,
        Option(
            "--restart", help="Start anew, and replace the model in OUT.", rich_help_panel=_FINE
        ),
    ] = False,
    device: Annotated[
        str | None, Option(help="Where to teach and train (default: a GPU if there is one).")
    ] = None,
    threads: shared.Threads = None,
) -> None:
    """Make a translation model smaller and faster, and measure what it kept."""
    options = Defaults(
        text=TextOptions(
            train=tuple(train or ()),
            valid=tuple(valid or ()),
            test=tuple(test or ()),
            also_test=tuple(also_test or ()),
            general=tuple(general or ()),
            held_out=held_out,
            columns=columns,
            encoding=encoding,
        ),
        speedup=speedup,
        max_loss=max_loss,
        min_agreement=min_agreement,
        minutes=minutes,
        keep_references=keep_references,
        depths=() if depths is None else tuple(each.strip() for each in depths.split(",")),
        keep_vocabulary=keep_vocabulary,
        always_train=always_train,
        updates=updates,
        lr=lr,
        seed=seed,
        restart=restart,
        device=device,
        threads=threads,
    )
    with shared.new_progress() as progress:
        result = shrinking.shrink(model, text, lang_pairs, out, options, progress)
    verdict = "\n  - ".join([wording.verdict(result), *wording.advice(result)])
    if as_json:
        shared.print_json(result.to_json())
        print(verdict, file=sys.stderr)
    else:
        for headings, *rows in (wording.speed_table(result), wording.quality_table(result)):
            table = shared.new_table(*headings)
            for row in rows:
                table.add_row(*row)
            shared.print_table(table)
            print()
        left_out = teach.left_out(result.training.dropped, result.training.unused)
        print(*wording.notes(result), *left_out, sep="\n")
        print(f"Wrote {out / shrunk.MODEL}, with {shrunk.REPORT} and {shrunk.FILE} beside it.")
        print(f"\n{verdict}")
    if not result.holds:
        raise Exit(1)
