"""`lca` for a paper: several runs, a choice of groups, and a chart's size and title."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext.analysis import lca
from fairseq_ext.analysis.compare.allocations import Seeds
from tests.commands import PLUGIN, ext, ok, train


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    """Two seeds, of which one ends earlier, and a shallower system."""
    folder = tmp_path_factory.mktemp("systems")
    common = "--arch deep_transformer --lca --lca-window 2 --no-save --disable-validation"
    for name, flags in {
        "deep-1": "--max-update 6",
        "deep-2": "--max-update 4 --seed 77",
        "shallow": "--max-update 4 --decoder-layers 2",
    }.items():
        train(data, folder / name, PLUGIN, common, flags)
    return folder


def systems(runs):
    return f"'deep={runs}/deep-*'", f"shallow={runs}/shallow"


def test_seeds_give_a_mean_and_systems_stand_side_by_side(runs):
    first, second = (lca.view(runs / f"deep-{seed}") for seed in (1, 2))
    rows = list(csv.DictReader(io.StringIO(ok("lca", *systems(runs), "--csv").out)))
    deep = [row for row in rows if row["system"] == "deep"]
    assert [row["group"] for row in deep] == first.groups
    assert [float(row["sum"]) for row in deep] == pytest.approx((first.sums + second.sums) / 2)
    errors = [float(row["standard_error"]) for row in deep]
    assert errors == pytest.approx(abs(first.sums - second.sums) / 2)
    assert {row["standard_error"] for row in rows if row["system"] == "shallow"} == {""}

    table = ok("lca", *systems(runs)).out
    assert re.search(r"decoder.layers.1 +\S+ ± \S+ +[-+]\S+ *\n", table)
    assert re.search(r"decoder.layers.3 +\S+ ± \S+ *\n", table)
    assert table.count("Integration error") == 3
    content = json.loads(ok("lca", *systems(runs), "--json").out)
    assert {row["update"] for row in content["systems"]["deep"]["windows"]} == {2, 4, 6}


def test_curves_are_straight_within_a_window_and_level_after_the_run():
    def view(updates, sums):
        blank = np.zeros(1)
        by_window = np.array(sums, float)[:, None]
        return lca.View("train", ["a"], np.array(updates), by_window, *[blank] * 4, None)

    seeds = Seeds({Path("x"): view([4], [-8]), Path("y"): view([1, 6], [-1, -5])})
    assert seeds.updates.tolist() == [1, 4, 6]
    assert seeds.curves()[..., 0].tolist() == [[-2, -8, -8], [-1, -4, -6]]


def test_a_filter_keeps_each_groups_share_of_the_whole(runs):
    def groups(*flags):
        content = json.loads(ok("lca", runs / "deep-1", "--json", *flags).out)
        return {row["group"]: pytest.approx(row["share"]) for row in content["groups"]}

    whole, chosen = groups(), groups("--only decoder.layers --without '*.[01], *.2'")
    assert chosen == {"decoder.layers.3": whole["decoder.layers.3"].expected}
    assert "decoder.layers.0" in ext("lca", runs / "deep-1", "--only decoder.lay").error
    assert "no group" in ext("lca", *systems(runs), "--only decoder.layers.3").error


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("kind", ["", "--cumulative"])
def test_a_chart_has_the_size_and_title_that_were_asked_for(runs, several, kind, tmp_path):
    given = systems(runs) if several else [runs / "deep-1"]
    look = "--width 16 --height 12 --title 'Layers <b> & all' --without '*output*' --chart"
    ok("lca", *given, kind, look, tmp_path / "chart.svg")
    svg = (tmp_path / "chart.svg").read_text()
    pixels = [float(each) for each in re.findall(r' (?:width|height)="([\d.]+)"', svg)[:2]]
    assert np.array(pixels) * 7.7 / 340 == pytest.approx([16, 12], rel=0.02)
    assert "Layers &lt;b&gt; &amp; all" in svg and "decoder.3" in svg
    assert not any(word in svg for word in ("output", "LCA of", "NaN"))


def test_what_cannot_be_combined_is_refused(runs):
    assert "cannot be seeds" in ext("lca", f"all={runs}/*").error
    assert "--loss train/en-es" in ext("lca", *systems(runs), "--by pair").error
    assert "--width" in ext("lca", runs / "shallow", "--width 9").error
