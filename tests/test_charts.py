"""Charts fit one column of a paper, read in greyscale, and are written as PDF."""

import random
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from fairseq_ext.analysis import lca
from fairseq_ext.analysis.charts import drawing, marks
from fairseq_ext.analysis.charts import gates as gate_charts
from fairseq_ext.analysis.charts import lca as lca_charts
from fairseq_ext.analysis.charts.curves import curves
from fairseq_ext.analysis.report.panels import SECTIONS
from fairseq_ext.analysis.views.run import RunFolder
from tests.commands import ROOT, ext, ok

STORED = ROOT / "tests/stored/v1/run"
PAIRS = [f"en-{a}{b}" for a in "abcd" for b in "wxyz"]


def large_charts():
    """Those of a run at the paper's size: 16 pairs, 100 layers and 150,000 updates."""
    chance = random.Random(0).random
    chances = {pair: [chance() for _ in range(100)] for pair in PAIRS}
    rows = {
        pair: {
            "probabilities": own,
            "mask": [int(each > 0.7) for each in own],
            "hamming": {other: 37 * (other != pair) for other in PAIRS},
        }
        for pair, own in chances.items()
    }
    stacks, updates = {"decoder": {"layers": 100, "rows": rows}}, range(5000, 150_001, 5000)
    losses = {pair: [(u, 2 + 2 * chances[pair][0] + 2e4 / u) for u in updates] for pair in PAIRS}
    return {
        "gates": gate_charts.heat_map(stacks),
        "gates over time": gate_charts.over_time([(150_000, {"decoder": chances})]),
        "distances": gate_charts.distances(stacks),
        "losses": curves(losses, "loss"),
    }


@pytest.fixture(scope="module")
def drawn():
    run = RunFolder(STORED)
    found = {panel.title: panel.draw(run) for panels in SECTIONS.values() for panel in panels}
    found |= large_charts() | {"overview": lca_charts.overview(lca.view(STORED), "layer", False)}
    rendered = ((name, drawing.render(each, "svg")) for name, each in found.items() if each)
    return {name: ElementTree.fromstring(svg) for name, svg in rendered}


def groups(svg, role):
    return [each for each in svg.iter() if role in each.get("class", "").split()]


def test_every_chart_fits_a_column(drawn):
    widths = {name: float(svg.get("width")) for name, svg in drawn.items()}
    assert len(widths) > 15
    assert {name: width for name, width in widths.items() if width > drawing.COLUMN} == {}


def test_no_two_labels_of_an_axis_touch(drawn):
    for name, svg in drawn.items():
        for axis in groups(svg, "role-axis-label"):
            labels = [each for each in axis if each.text and each.get("opacity") != "0"]
            places = [re.findall(r"-?[\d.]+", each.get("transform")) for each in labels]
            boxes = []
            for label, (x, y, *turn) in zip(labels, places, strict=True):
                width = 11 if turn else sum(3 if c in ".,-" else 6.1 for c in label.text)
                start = {"start": 0, "middle": 0.5, "end": 1}[label.get("text-anchor")]
                boxes.append((float(x) - start * width, float(y), width))
            for (x, y, width), (next_x, next_y, _) in pairwise(sorted(boxes)):
                assert abs(next_y - y) >= 10 or next_x > x + width, name


def test_every_series_has_a_symbol_that_differs_without_colour(drawn):
    symbols = [each[0] for each in groups(drawn["losses"], "role-legend-symbol")]
    assert len(symbols) == len(PAIRS) == marks.MOST_SERIES
    assert len({(each.get("d"), each.get("fill") == "white") for each in symbols}) == len(PAIRS)


def test_the_legends_explain_shades_dots_and_crosses(drawn):
    def legend(name):
        return {text for each in groups(drawn[name], "role-legend") for text in each.itertext()}

    assert legend("Gates") >= {"kept", "chance of running"}
    assert "raised the loss" in legend("LCA over time")
    assert legend("distances") >= {"layers that only one of the two keeps", "0", "37"}


def test_the_scale_of_lca_over_time_reaches_its_largest_cell(drawn):
    svg = drawn["LCA over time"]
    cells = (re.search(r"log scale: \W?([\d.e-]+)", e.get("aria-label", "")) for e in svg.iter())
    largest = max(float(cell[1]) for cell in cells if cell)
    end = [*groups(svg, "role-legend-label")[0]][-1].text
    assert float(end) == pytest.approx(largest, rel=0.02)
    assert largest == pytest.approx(abs(lca.view(STORED).by_window[0]).max() / 100, rel=0.02)


def test_the_ticks_of_neighbouring_panels_stay_apart(drawn):
    def spans(element, x=0.0):
        if moved := re.match(r"translate\((-?[\d.]+)", element.get("transform", "")):
            x += float(moved[1])
        if element.text in ("0", "200") and not (element.text == "0" and x < 60):
            start = {"start": 0, "middle": 0.5, "end": 1}[element.get("text-anchor")]
            width = 6.1 * len(element.text)
            yield x - start * width, x + (1 - start) * width, element.text
        for child in element:
            yield from spans(child, x)

    ticks = sorted(spans(drawn["Gates over time"]))
    (gap,) = (b[0] - a[1] for a, b in pairwise(ticks) if (a[2], b[2]) == ("200", "0"))
    assert gap > 12


def test_a_pdf_is_a_column_wide_and_replaces_only_ours(tmp_path):
    for command in ("layers", "lca --by head"):
        ok(command, STORED, "--chart", path := tmp_path / "chart.pdf")
    pdf = path.read_bytes()
    assert float(re.search(rb"/MediaBox ?\[0 0 ([\d.]+)", pdf)[1]) == pytest.approx(219, abs=1)
    assert pdf[int(pdf.split()[-2]) :].startswith(b"xref")
    path.write_bytes(pdf + b"% A note of mine.\n")
    assert "was not made by this" in ext("layers", STORED, "--chart", path).error
