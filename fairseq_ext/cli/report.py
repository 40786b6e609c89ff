from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.analysis.report.outputs import check_outputs


def report(
    runs: Annotated[list[Path], Argument(help="Run folders; several stand side by side.")],
    out: Annotated[
        Path | None, Option(help="Default: report.html, in the run if there is one.")
    ] = None,
    data: Annotated[Path | None, Option(help="The data-bin for samples, if it has moved.")] = None,
    charts: Annotated[Path | None, Option(help="Also write each chart into this folder.")] = None,
    chart_format: Annotated[str, Option(help="svg, png or pdf.")] = "svg",
) -> None:
    """Write one offline HTML page of all that a run recorded."""
    if out is None:
        out = (runs[0] if len(runs) == 1 and runs[0].is_dir() else Path()) / "report.html"
    check_outputs(out, chart_format)

    from fairseq_ext.analysis.report.page import write_report

    write_report(runs, out, data, charts, chart_format)
    print(f"Wrote {out}.")
