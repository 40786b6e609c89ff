"""The charts of the report, in their order, each with a sentence on how to read it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fairseq_ext.analysis import lca
from fairseq_ext.analysis.charts import gates as gate_charts
from fairseq_ext.analysis.charts import gradients as gradient_charts
from fairseq_ext.analysis.charts import lca as lca_charts
from fairseq_ext.analysis.charts.curves import curves, validation_curves
from fairseq_ext.analysis.charts.drawing import Drawing
from fairseq_ext.analysis.charts.sharing import sharing_chart
from fairseq_ext.analysis.tradeoff.chart import tradeoff_chart
from fairseq_ext.analysis.views.run import RunFolder
from fairseq_ext.analysis.views.sharing import describe_sharing
from fairseq_ext.callbacks.muir.sharing import pool_of


class Panel(NamedTuple):
    """One chart of the report, with a sentence on how to read it."""

    title: str
    reading: str
    draw: Callable[[RunFolder], Drawing | None]
    """It returns None if the run has nothing to show."""


def _training_loss(run: RunFolder) -> Drawing | None:
    series, unit = run.training_loss()
    return curves({"": series}, unit)


def _validation_loss(run: RunFolder) -> Drawing | None:
    validations = run.series("valid")
    domains = run.trained.description.domains if run.trained else {}
    if domains:
        named = {n: validation_curves(validations, f"{n}_loss").get("", []) for n in domains}
        return curves(named, "each domain's own loss")
    key, unit = run.validation_loss()
    return curves(validation_curves(validations, key), unit)


def _validation_bleu(run: RunFolder) -> Drawing | None:
    return curves(validation_curves(run.series("valid"), "bleu"), "BLEU", zero=True)


def _lca(by: str, draw: Callable[[lca.View], Drawing]) -> Callable[[RunFolder], Drawing | None]:
    return lambda run: None if (view := run.lca(by)) is None else draw(view)


def _lca_by_pair(run: RunFolder) -> Drawing | None:
    has_pairs = any("/" in loss for loss in run.lca_losses)
    return lca_charts.by_pair(lca.views_by_pair(run.folder)) if has_pairs else None


def _pool_size(run: RunFolder) -> Drawing | None:
    sizes = [(update, pool["parameters"]) for update, pool in run.series("muir")]
    return curves({"": sizes}, "parameters in use", zero=True)


def _pool_sharing(run: RunFolder) -> Drawing | None:
    pool = pool_of(run.trained.model) if run.trained else None
    return None if pool is None else sharing_chart(describe_sharing(pool))


LCA = "Loss Change Allocation"
SECTIONS = {
    "Training": [
        Panel(
            "Training loss",
            "It should fall and level out, and it includes any dropout and label smoothing.",
            _training_loss,
        ),
        Panel(
            "Validation loss",
            "Lower is better, and a line that turns upwards has begun to overfit.",
            _validation_loss,
        ),
        Panel(
            "Validation BLEU",
            "Higher is better, but languages differ in how easily they score.",
            _validation_bleu,
        ),
    ],
    "Speed or quality": [
        Panel(
            "BLEU against speed",
            "Each point is one depth of the same model, and the best lie high and to the right.",
            lambda run: tradeoff_chart(run.tradeoff) if run.tradeoff else None,
        ),
    ],
    "Latent depth": [
        Panel(
            "Gates",
            "The darker a cell, the surer the pair is of that layer, and a dot marks one it keeps.",
            lambda run: gate_charts.heat_map(run.gates),
        ),
        Panel(
            "Gates over time",
            "Each stripe is a layer, which should turn clearly dark or light before the commit.",
            lambda run: gate_charts.over_time(run.series("gates")),
        ),
        Panel(
            "Who shares layers",
            "Each cell counts the layers that only one of two pairs keeps, so 0 means the same.",
            lambda run: gate_charts.distances(run.gates),
        ),
    ],
    "Gradients": [
        Panel(
            "Gradient by layer",
            "A layer far left of the rest gets little signal, and one far right may diverge.",
            lambda run: gradient_charts.by_layer(run.gradients),
        ),
        Panel(
            "Gradient mean at each norm",
            "Where a norm centres the gradient, its mean leaves far smaller than it arrived.",
            lambda run: gradient_charts.across_norms(run.gradients, "mean"),
        ),
        Panel(
            "Gradient variance at each norm",
            "The gap between two dots is how much that norm rescales the gradient on its way back.",
            lambda run: gradient_charts.across_norms(run.gradients, "variance"),
        ),
    ],
    LCA: [
        Panel(
            "LCA by layer",
            "A blue bar to the left lowered the loss by that much, and a red one raised it.",
            _lca("layer", lca_charts.totals),
        ),
        Panel(
            "LCA over time",
            "Blue shows when a layer lowered the loss, and red with a cross when it raised it.",
            _lca("layer", lca_charts.over_time),
        ),
        Panel(
            "LCA by head",
            "The darker the blue, the more that attention head lowered the loss.",
            _lca("head", lca_charts.heads),
        ),
        Panel(
            "LCA by word frequency",
            "The lower a point, the more the rows of words with that count lowered the loss.",
            _lca("frequency", lca_charts.frequency),
        ),
        Panel(
            "LCA by pair",
            "The darker the blue, the more that layer lowered that pair's loss.",
            _lca_by_pair,
        ),
    ],
    "MUiR": [
        Panel(
            "Size of the pool",
            "It falls as more blocks come to share a module, as they would by chance too.",
            _pool_size,
        ),
        Panel(
            "Who shares modules",
            "The darker a cell, the more of the row's blocks share a module with the column.",
            _pool_sharing,
        ),
    ],
}
