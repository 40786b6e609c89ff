from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.analysis import tables
from fairseq_ext.cli import shared
from fairseq_ext.cli.evaluate import Tokenize
from fairseq_ext.errors import UserError
from fairseq_ext.formats.scores import METRICS

_FORMATS = ("table", "markdown", "latex", "csv", "json")


def compare(
    systems: Annotated[
        list[str],
        Argument(help="Each with a run for each seed: static=runs/a,runs/b or 'x=runs/x-*'."),
    ],
    baseline: Annotated[str | None, Option(help="Default: the first system.")] = None,
    metric: Annotated[str, Option(help=", ".join(METRICS) + ".")] = "bleu",
    split: Annotated[str, Option(help="test or valid.")] = "test",
    data: Annotated[Path | None, Option(help="Score the models on this data-bin now.")] = None,
    kind: Annotated[str, Option("--format", help=", ".join(_FORMATS) + ".")] = "table",
    as_json: shared.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    tokenize: Tokenize = None,
) -> None:
    """Set systems side by side, with standard errors and paired significance."""
    from fairseq_ext.analysis.comparison import compare
    from fairseq_ext.analysis.systems import find_systems, scores_of
    from fairseq_ext.formats.tokenisers import TokeniserChoice

    if kind not in _FORMATS:
        raise UserError(f"--format is one of {', '.join(_FORMATS)}, not {kind}")
    if as_json + as_csv + (kind != "table") > 1:
        raise UserError("give one of --format, --json and --csv")
    if metric not in METRICS:
        raise UserError(f"--metric is one of {', '.join(METRICS)}, not {metric}")
    if tokenize is not None and metric != "bleu":
        raise UserError(f"--tokenize applies to --metric bleu alone, and not to {metric}")
    TokeniserChoice.parse(tokenize)
    runs = find_systems(systems)
    if baseline is not None and baseline not in runs:
        raise UserError(f"--baseline {baseline} is none of {', '.join(runs)}")
    evaluations = {
        name: [scores_of(path, split, data, metric == "tokenised_bleu") for path in paths]
        for name, paths in runs.items()
    }
    result = compare(evaluations, metric, baseline, tokenize)
    header, rows = result.table()
    if as_json or kind == "json":
        shared.print_json(asdict(result))
    elif as_csv or kind == "csv":
        print(tables.to_csv([system.record() for system in result.systems]), end="")
    elif kind == "markdown":
        print(tables.to_markdown(header, rows), tables.markdown_text(result.caption()), sep="\n")
    elif kind == "latex":
        print(tables.to_latex(header, rows) + f"% {' '.join(result.caption().split())}")
    else:
        table = shared.new_table(*header)
        for row in rows:
            table.add_row(*row)
        shared.print_table(table)
        print(f"\n{result.caption()}")
