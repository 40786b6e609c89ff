"""fairseq-ext report."""

import math
import re
import shutil

import altair
import pytest
from playwright.sync_api import sync_playwright

from fairseq_ext.analysis.charts.drawing import render
from fairseq_ext.analysis.report.panels import SECTIONS
from fairseq_ext.analysis.views.run import RunFolder
from fairseq_ext.formats.scores import Evaluation, PairScores
from tests.commands import GATED, PLUGIN, ROOT, ext, ok, spawn, train

STORED = ROOT / "tests/stored/v1/run"
HOSTILE = "<script>document.title = 'run'</script> =SUM(A1) &amp; <img src=x>"
EVERYTHING = (
    f"{GATED} --target-layers 2 --max-update 12 --log-interval 2 --validate-interval-updates 6 "
    "--lca --lca-window 3 --lca-by-pair --lca-fixed-batches 1 --log-gradient-stats "
    """--muir --muir-generation 2 --eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 5}'"""
)


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    full, plain = folder / "<b>full", folder / "plain"
    train(data, full, EVERYTHING)
    train(data, plain, PLUGIN, "--arch deep_transformer --max-update 2 --log-interval 1")
    texts = {kind: [HOSTILE] for kind in ("sources", "hypotheses", "references")}
    scores = PairScores({"bleu": 12.345}, texts, {"decoder": 2}, 1)
    Evaluation("test", {"en-es": scores}, {"bleu": "tok:13a"}).save(full / "scores")
    bounds = "--depths 1,2 --engines torch --sentences 2 --latency-sentences 1 --beam 1"
    ok("tradeoff", full, "--lang-pairs en-es --data", data, bounds)
    return full, plain


def test_the_page_shows_every_chart_in_a_browser_with_no_network(runs, tmp_path):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        pytest.skip("Chromium is not installed")
    ok("report", *runs, "--out", tmp_path / "page.html")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser)
        page, requests, complaints = chromium.new_context(offline=True).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        titles = [panel.title for panels in SECTIONS.values() for panel in panels]
        assert page.locator("figure h3").all_inner_texts() == titles
        sizes = page.evaluate("[...document.images].map(i => Math.min(i.naturalWidth, i.height))")
        assert len(sizes) == len(titles) + 2  # the plain run has both losses
        assert min(sizes) > 50
        assert page.locator("td.text").all_inner_texts()[:3] == [HOSTILE] * 3
        assert page.locator("h1").inner_text() == "<b>full, plain"
        assert page.locator("script, b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert not complaints


@pytest.mark.parametrize(
    ("kind", "start"), [("svg", b"<svg"), ("png", b"\x89PNG"), ("pdf", b"%PDF")]
)
def test_a_page_shows_only_what_its_run_has_and_writes_its_charts(runs, tmp_path, kind, start):
    ok("report", runs[1], "--charts", tmp_path, "--chart-format", kind)
    page = (runs[1] / "report.html").read_text()
    assert "Sample translations" in page
    assert not any(heading in page for heading in list(SECTIONS)[1:])
    assert {path.stem for path in tmp_path.glob("[!.]*")} == {"training-loss", "validation-loss"}
    assert (tmp_path / f"training-loss.{kind}").read_bytes().startswith(start)


def test_mistakes_are_named(runs, tmp_path):
    assert "holds no run" in ext("report", tmp_path).error
    assert (
        "must end in .html" in ext("report", runs[1], "--out", runs[1] / "checkpoint_last.pt").error
    )


def test_charts_are_drawn_in_a_limited_address_space(tmp_path):
    command = f"ulimit -v 8000000; fairseq-ext report '{STORED}' --out page.html --charts ."
    done = spawn("bash", "-c", command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    ok("report", STORED, "--out", tmp_path / "free/page.html", "--charts", tmp_path / "free")
    for free in (tmp_path / "free").glob("*.svg"):
        # Vega describes each mark by its data, which does not depend on the layout.
        limited, expected = (
            re.findall('aria-label="(.*?)"', each.read_text())
            for each in (tmp_path / free.name, free)
        )
        assert limited == expected != []


@pytest.mark.parametrize("name", ["page.html", "validation-loss.png"])
def test_the_report_replaces_its_own_files_and_no_others(runs, tmp_path, name):
    command = "report", runs[1], "--out", tmp_path / "page.html", "--chart-format png --charts"
    (tmp_path / name).write_text("mine")
    assert f"{name} exists and was not made" in ext(*command, tmp_path).error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    (tmp_path / name).unlink()
    ok(*command, tmp_path)
    ok(*command, tmp_path)


@pytest.mark.parametrize("name", ["chart.svg", "chart.png"])
def test_a_chart_replaces_an_earlier_one_but_not_the_users_own_of_altair(tmp_path, name):
    altair.Chart({"values": [{"a": 1}]}).mark_point().save(tmp_path / name)
    for command in ("lca", "sharing"):
        assert "was not made by this" in ext(command, STORED, "--chart", tmp_path / name).error
    (tmp_path / name).unlink()
    for command in ("lca", "sharing"):
        ok(command, STORED, "--chart", tmp_path / name)


def test_both_losses_are_in_bits_and_the_summary_has_a_score():
    run = RunFolder(STORED)
    training, validation = (render(panel.draw(run), "svg") for panel in SECTIONS["Training"][:2])
    assert b">loss, bits a token<" in training
    assert b">loss, bits a token<" in validation
    last = re.search(rb"update: 200; loss, bits a token: ([\d.]+)", training)
    assert float(last[1]) == pytest.approx(1.60416 / math.log(2), abs=1e-4)
    assert run.facts()["BLEU on test"] == "3.98"
    assert run.facts()["Best validation loss"] == "2.069 bits a token, at update 200"
