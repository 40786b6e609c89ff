"""Views of an LCA store. Figures are nats a token; negative helped, positive hurt."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_ext.errors import UserError
from fairseq_ext.formats.lca_store import History, Part, Store
from fairseq_ext.methods.naming import layer_of, natural_order, sublayer_of

OTHER = "(other)"
LARGE_ERROR = 0.1
"""Of the change of loss."""


def _bucket(part: Part) -> str:
    if part.bucket is None:
        return OTHER
    low, high = 2**part.bucket // 2, 2**part.bucket - 1
    return f"{part.tensor.removesuffix('.weight')} {low}" + (f"-{high}" if high > low else "")


GROUPINGS: dict[str, Callable[[Part], str]] = {
    "layer": lambda part: layer_of(part.tensor),
    "sublayer": lambda part: sublayer_of(part.tensor),
    "tensor": lambda part: part.tensor,
    "kind": lambda part: part.kind,
    "head": lambda part: part.head or OTHER,
    "frequency": _bucket,
}


@dataclass
class Errors:
    allocated: float
    """In all windows."""
    integration: float | None
    """The sum of the absolute residuals; None if the rule has none."""
    change: float | None
    """The real change of the loss on a fixed set, up to its last check; None before the first."""
    total: float | None
    """What was allocated over the same updates, less `change`. It includes sampling error."""
    at_commit: float
    """The jump of the loss where the gates were committed, which no weight's movement caused."""

    def warnings(self) -> list[str]:
        found = []
        if self.integration and self.integration > LARGE_ERROR * abs(self.allocated):
            found.append("the integration error is large: shorten --lca-window")
        if self.total and abs(self.total) > LARGE_ERROR * abs(self.change or 0):
            found.append(
                "the total error is large: use the default rule or midpoint, with a larger "
                "--lca-probe-batches and --lca-fixed-batches"
            )
        return found

    def __str__(self) -> str:
        def relative(error: float, whole: float) -> str:
            return f"{error:.4f}" + (f" ({abs(error / whole):.1%})" if whole else "")

        integration, total = "not known under this rule", "not known before a validation"
        if self.integration is not None:
            integration = relative(self.integration, self.allocated)
        if self.total is not None and self.change is not None:
            total = f"{relative(self.total, self.change)} of a real change of {self.change:.4f}"
        jump = f" The gates' commit moved the loss by {self.at_commit:+.4f}." * bool(self.at_commit)
        return f"Integration error: {integration}. Total error: {total}.{jump}"


@dataclass
class View:
    """One loss, over W windows and G groups."""

    loss: str
    groups: list[str]
    updates: np.ndarray
    """At which each window ends. [W]"""
    by_window: np.ndarray
    """[W, G]"""
    scalars: np.ndarray
    tokens: np.ndarray
    """How often the group's rows were counted; 0 where it is no bucket of words. [G]"""
    helping: np.ndarray
    """The share of allocations to its scalars that helped. Probe noise pulls it to a half. [G]"""
    reversing: np.ndarray
    """The share of its scalars' moves that turn back on the move before. [G]"""
    errors: Errors

    @property
    def cumulative(self) -> np.ndarray:
        return self.by_window.cumsum(0)

    @property
    def sums(self) -> np.ndarray:
        return self.by_window.sum(0)

    @property
    def settled(self) -> np.ndarray:
        """The update by which each group had made 90% of its contribution. [G]"""
        reached = _ratio(self.cumulative, self.sums) >= 0.9
        return np.where(reached.any(0), self.updates[reached.argmax(0)], np.nan)

    @property
    def rank_correlation(self) -> np.ndarray:
        """Spearman's, of the groups so far with their final ranking. [W]"""
        ranks = self.cumulative.argsort(1, kind="stable").argsort(1) - (len(self.groups) - 1) / 2
        return _ratio(ranks @ ranks[-1], ranks[-1] @ ranks[-1])

    @property
    def ranking_settled(self) -> int | None:
        """The update from which that correlation stays at 0.9 or more."""
        holds = np.logical_and.accumulate(self.rank_correlation[::-1] >= 0.9)[::-1]
        return int(self.updates[holds.argmax()]) if holds.any() else None

    def rows(self) -> list[dict[str, Any]]:
        """One for each group; a figure that does not apply is None."""
        columns = {
            "sum": self.sums,
            "share": _ratio(self.sums, self.sums.sum()),
            "per_parameter": self.sums / self.scalars,
            **({"per_token": _ratio(self.sums, self.tokens)} if self.tokens.any() else {}),
            "parameters": self.scalars,
            "helping": self.helping,
            "reversing": self.reversing,
            "settled_by": self.settled,
        }
        cells = zip(self.groups, *map(_plain, columns.values()), strict=True)
        return [dict(zip(("group", *columns), row, strict=True)) for row in cells]

    def to_json(self) -> dict[str, Any]:
        series = zip(self.rows(), self.by_window.T, self.cumulative.T, strict=True)
        return {
            "loss": self.loss,
            "errors": asdict(self.errors),
            "warnings": self.errors.warnings(),
            "updates": self.updates.tolist(),
            "rank_correlation": _plain(self.rank_correlation),
            "groups": [
                {**row, "by_window": _plain(w), "cumulative": _plain(c)} for row, w, c in series
            ],
        }


def view(run: str | PathLike[str], by: str = "layer", loss: str | None = None) -> View:
    """`loss` is ``train``, ``valid``, or a pair's, as in ``train/en-es``; by default the first."""
    if by not in GROUPINGS:
        raise UserError(f"--by is one of {', '.join(GROUPINGS)} and pair, not {by}")
    store = Store(Path(run))
    loss = _choose_loss(store, loss)
    history, labels = store.history(loss), list(map(GROUPINGS[by], store.parts))
    groups = list(dict.fromkeys(labels))
    if by in ("layer", "sublayer", "head"):
        groups.sort(key=natural_order)
    groups.sort(key=lambda group: group == OTHER)
    place = {group: index for index, group in enumerate(groups)}
    owners = np.array([place[label] for label in labels])

    def grouped(values: Any) -> np.ndarray:
        return np.bincount(owners, values, len(groups))

    helped, hurt = grouped(history.helped.sum(0)), grouped(history.hurt.sum(0))
    return View(
        loss,
        groups,
        history.stops,
        np.stack(list(map(grouped, history.sums))),
        grouped([part.scalars for part in store.parts]).astype(np.int64),
        grouped([(part.tokens or 0) * (by == "frequency") for part in store.parts]),
        _ratio(helped, helped + hurt),
        _ratio(grouped(history.flipped.sum(0)), grouped(history.moved.sum(0))),
        _errors(history),
    )


def views_by_pair(run: str | PathLike[str], loss: str | None = None) -> dict[str, View]:
    """Each pair's loss, by layer."""
    store = Store(Path(run))
    prefix = _choose_loss(store, loss) + "/"
    names = sorted(name for name in store.last_updates() if name.startswith(prefix))
    if not names:
        raise UserError(f"{store.path} has no loss for each pair; train with --lca-by-pair")
    return {name.removeprefix(prefix): view(run, "layer", name) for name in names}


def _choose_loss(store: Store, loss: str | None) -> str:
    known = sorted(store.last_updates())
    if not known:
        raise UserError(
            f"{store.path} holds no window yet; the first ends after --lca-window updates"
        )
    if loss is not None and loss not in known:
        raise UserError(
            f"{store.path} has no loss '{loss}', only {', '.join(known)}; --lca-loss chooses them"
        )
    return loss or known[0]


def _errors(history: History) -> Errors:
    totals, change, total = history.sums.sum(1), None, None
    for earlier, later in pairwise(history.checks):
        if later.arriving is not None:
            between = (history.stops > earlier.at) & (history.stops <= later.at)
            real = later.arriving - earlier.leaving
            change, total = (change or 0) + real, (total or 0) + float(totals[between].sum()) - real
    residuals = [each for each in history.residuals if each is not None]
    jumps = (each.leaving - each.arriving for each in history.checks if each.arriving is not None)
    integration = sum(residuals) if len(residuals) == len(totals) else None
    return Errors(float(totals.sum()), integration, change, total, sum(jumps))


def _ratio(above: Any, below: Any) -> np.ndarray:
    """NaN where `below` is 0."""
    return above / np.where(below == 0, np.nan, below)


def _plain(values: np.ndarray) -> list[Any]:
    return [value if np.isfinite(value) else None for value in values.tolist()]
