"""How stable the masks are across seeds."""

import json
import shutil
from itertools import combinations, product
from statistics import fmean

import pytest

from fairseq_ext.analysis.views.stability import describe_stability
from fairseq_ext.errors import UserError
from tests.commands import ROOT, ext, ok

STORED = ROOT / "tests/stored/v1"


def seed(rankings, depth, trained_depths=()):
    """What `describe_layers` gives for rows that keep the first `depth` layers of their ranking."""
    layers = len(next(iter(rankings.values())))
    rows = {
        name: {"mask": [int(i in ranking[:depth]) for i in range(layers)], "ranking": ranking}
        for name, ranking in rankings.items()
    }
    return {"decoder": {"layers": layers, "trained_depths": list(trained_depths), "rows": rows}}


def stability(*seeds):
    return describe_stability({f"seed{index}": each for index, each in enumerate(seeds)})["decoder"]


def test_the_figures_are_those_of_listing_every_random_mask():
    def distance(masks):
        return fmean(len(set(a) ^ set(b)) for a, b in combinations(masks, 2))

    rankings, depths = ([0, 1, 2, 3, 4], [1, 0, 4, 3, 2], [0, 3, 1, 2, 4]), (2, 3, 2)
    found = stability(*(seed({"en-es": r}, k) for r, k in zip(rankings, depths, strict=True)))
    seen = distance([r[:k] for r, k in zip(rankings, depths, strict=True)])
    every = list(map(distance, product(*(combinations(range(5), k) for k in depths))))
    row = found.rows["en-es"]
    assert (row.distance, row.random) == pytest.approx((seen, fmean(every)))
    assert row.agreement == pytest.approx(1 - seen / fmean(every))
    assert row.p_value == pytest.approx(fmean(each <= seen for each in every), abs=0.03)
    assert found.kept["en-es"] == pytest.approx([1, 2 / 3, 0, 1 / 3, 1 / 3])


def test_rows_that_copy_each_other_are_no_further_evidence():
    one = seed({"a": [0, 1, 2, 3]}, 2)
    many = seed({name: [0, 1, 2, 3] for name in "abcdef"}, 2)
    assert stability(many, many).overall.p_value == stability(one, one).overall.p_value
    assert stability(one, one).overall.p_value == pytest.approx(1 / 6, abs=0.03)


def test_nested_depths_compare_their_rankings_though_all_keep_every_layer():
    rankings = [0, 1, 2, 3], [2, 0, 1, 3]
    nested = stability(*(seed({"a": each}, 4, (1, 2, 4)) for each in rankings)).overall
    assert (nested.distance, nested.random) == (2 + 2 + 0, 1.5 + 2 + 0)
    assert stability(*(seed({"a": each}, 4) for each in rankings)).overall.agreement is None


def test_other_models_are_no_seeds():
    first = seed({"a": [0, 1]}, 1)
    for other, message in (
        ({}, "seed1 has no gates"),
        (seed({"b": [0, 1]}, 1), "seed1 has 2 gated decoder layers for b, but seed0"),
        (seed({"a": [0, 1, 2]}, 1), "seed1 has 3 gated"),
        (seed({"a": [0, 1]}, 2, (1, 2)), "at the depths"),
    ):
        with pytest.raises(UserError, match=message):
            stability(first, other)


def test_layers_compares_several_runs(tmp_path):
    run, twin = STORED / "run", shutil.copy(STORED / "run/checkpoint_last.pt", tmp_path)
    overall = json.loads(ok("layers", run, twin, "--json").out)["decoder"]["overall"]
    assert (overall["distance"], overall["random"], overall["agreement"]) == (0, 1, 1)
    table = ok("layers", run, twin, "--chart", tmp_path / "masks.svg").out
    assert "all 0.00 1.00 1.00" in " ".join(table.split())
    assert "between random masks" in (tmp_path / "masks.svg").read_text()
    assert "named twice" in ext("layers", run, run / "checkpoint_last.pt").error
    assert "no gates" in ext("layers", STORED / "pruned", "--chart", tmp_path / "none.svg").error
