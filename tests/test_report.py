"""fairseq-ext report."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from fairseq_ext.analysis.report.panels import SECTIONS
from fairseq_ext.formats.scores import Evaluation, PairScores
from tests.commands import GATED, PLUGIN, ext, ok, train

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


@pytest.mark.parametrize(("kind", "start"), [("svg", b"<svg"), ("png", b"\x89PNG")])
def test_a_page_shows_only_what_its_run_has_and_writes_its_charts(runs, tmp_path, kind, start):
    ok("report", runs[1], "--charts", tmp_path, "--chart-format", kind)
    page = (runs[1] / "report.html").read_text()
    assert "Sample translations" in page
    assert not any(heading in page for heading in list(SECTIONS)[1:])
    assert {path.stem for path in tmp_path.iterdir()} == {"training-loss", "validation-loss"}
    assert (tmp_path / f"training-loss.{kind}").read_bytes().startswith(start)


def test_mistakes_are_named(runs, tmp_path):
    assert "holds no run" in ext("report", tmp_path).error
    assert (
        "must end in .html" in ext("report", runs[1], "--out", runs[1] / "checkpoint_last.pt").error
    )
