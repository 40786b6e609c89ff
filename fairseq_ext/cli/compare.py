from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairseq_ext.analysis import tables
from fairseq_ext.analysis.charts.files import kind_of
from fairseq_ext.cli import shared
from fairseq_ext.cli.evaluate import CostSentences, Tokenize
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.scores import METRICS, Evaluation

if TYPE_CHECKING:
    from fairseq_ext.analysis.compare.by_length import ByLength
    from fairseq_ext.analysis.compare.comparison import Comparison
    from fairseq_ext.analysis.compare.progress import Progress

_FORMATS = ("table", "markdown", "latex", "csv", "json")
_CURVES = ("valid-loss", "train-loss", "valid-bleu")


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
    by_length: Annotated[
        bool, Option("--by-length", help="Score by the length of the source, in five groups.")
    ] = False,
    lengths: Annotated[
        str | None, Option(help="As --by-length, with groups that end at these, as in 10,20,30.")
    ] = None,
    curves: Annotated[
        str | None, Option(help=f"Compare the runs' histories: {', '.join(_CURVES)}.")
    ] = None,
    chart: shared.Chart = None,
    cost_sentences: CostSentences = None,
) -> None:
    """Set systems side by side, with standard errors and paired significance."""
    from fairseq_ext.analysis.charts import comparison as comparison_charts
    from fairseq_ext.analysis.charts import drawing
    from fairseq_ext.analysis.compare.systems import find_systems, scores_of
    from fairseq_ext.text.tokenisers import TokeniserChoice

    if kind not in _FORMATS:
        raise UserError(f"--format is one of {', '.join(_FORMATS)}, not {kind}")
    if as_json + as_csv + (kind != "table") > 1:
        raise UserError("give one of --format, --json and --csv")
    if metric not in METRICS:
        raise UserError(f"--metric is one of {', '.join(METRICS)}, not {metric}")
    if tokenize is not None and metric != "bleu":
        raise UserError(f"--tokenize applies to --metric bleu alone, and not to {metric}")
    TokeniserChoice.parse(tokenize)
    if (limits := shared.parse_numbers(lengths, "--lengths")) and min(limits) < 1:
        raise UserError("--lengths must be at least 1")
    by_length = by_length or limits is not None
    if cost_sentences is not None and (data is None or by_length):
        raise UserError("--cost-sentences needs --data, and has no use in a table by length")
    if curves is not None:
        if curves not in _CURVES:
            raise UserError(f"--curves is one of {', '.join(_CURVES)}, not {curves}")
        of_scores = {
            "--baseline": baseline,
            "--metric": metric != "bleu",
            "--split": split != "test",
            "--data": data,
            "--tokenize": tokenize,
            "--lengths" if limits else "--by-length": by_length,
        }
        given = (flag for flag, value in of_scores.items() if value)
        refuse("--curves reads the runs' histories, and not their scores, so leave out", given)
    if chart is not None:
        kind_of(chart)
        drawing.import_altair()
    runs = find_systems(systems)
    if baseline is not None and baseline not in runs:
        raise UserError(f"--baseline {baseline} is none of {', '.join(runs)}")

    def evaluations(cost_sentences: int | None) -> dict[str, list[Evaluation]]:
        options = split, data, metric == "tokenised_bleu", cost_sentences
        return {name: [scores_of(path, *options) for path in paths] for name, paths in runs.items()}

    result: Comparison | ByLength | Progress
    if curves is not None:
        from fairseq_ext.analysis.compare.progress import compare_curves

        result = compare_curves(runs, curves)
        draw = partial(comparison_charts.over_training, result)
    elif by_length:
        from fairseq_ext.analysis.compare.by_length import score_by_length
        from fairseq_ext.analysis.compare.comparable import Comparable

        result = score_by_length(Comparable.of(evaluations(0), metric, baseline, tokenize), limits)
        draw = partial(comparison_charts.over_lengths, result)
    else:
        from fairseq_ext.analysis.compare.comparison import compare

        result = compare(evaluations(cost_sentences), metric, baseline, tokenize)
        draw = partial(comparison_charts.against_cost, result)
    _print(result, "json" if as_json else "csv" if as_csv else kind)
    if chart is not None:  # last, so that a refused file does not cost the figures
        drawing.save_chart(draw(), chart)


def _print(result: Comparison | ByLength | Progress, kind: str) -> None:
    header, rows = result.table()
    if kind == "json":
        shared.print_json(asdict(result))
    elif kind == "csv":
        print(tables.to_csv(result.records()), end="")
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
