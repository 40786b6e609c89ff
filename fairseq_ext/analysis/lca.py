"""Views of an LCA store. Figures are nats a token; negative helped, positive hurt."""

from collections.abc import Callable, Container
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fairseq_ext.analysis.tables import Cell
from fairseq_ext.errors import UserError
from fairseq_ext.formats.lca_store import LossRecord, Part, Store
from fairseq_ext.methods.naming import layer_of, natural_order, sublayer_of

__all__ = ["Errors", "View", "view", "views_by_pair"]

OTHER = "(other)"
LARGE_ERROR = 0.1
"""An error is large if it exceeds this share of the change of loss."""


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
    """How far the allocations of one loss are from its real change."""

    allocated: float
    """This is the sum of the allocations in all windows."""
    integration: float | None
    """This is the sum of the absolute residuals, interpolated where only some were measured."""
    change: float | None
    """The loss on a fixed set changed by this much up to its last check, if it has had one."""
    total: float | None
    """The allocations over those updates exceed `change` by this, sampling error included."""
    at_commit: float
    """The loss jumped by this much where gates were committed or units were pruned."""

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
        jump = f" Commits and cuts moved the loss by {self.at_commit:+.4f}." * bool(self.at_commit)
        return f"Integration error: {integration}. Total error: {total}.{jump}"


@dataclass
class View:
    """The allocation of one loss to G groups of parameters, over W windows of updates."""

    loss: str
    groups: list[str]
    updates: np.ndarray
    """Each window ends at one of these updates. The shape is [W]."""
    by_window: np.ndarray
    """Each group was allocated this much in each window. The shape is [W, G]."""
    scalars: np.ndarray
    tokens: np.ndarray
    """The words of each group were counted this often; it is 0 for a group of no words."""
    helping: np.ndarray
    """This share of each group's allocations helped. Probe noise pulls it to a half."""
    reversing: np.ndarray
    """This share of the moves of each group's scalars turned back on the move before."""
    errors: Errors
    start: int = 0
    """The first window begins at this update."""
    left_out: np.ndarray | None = None
    """Groups that are not shown were allocated this much in each window. The shape is [W]."""

    @property
    def totals(self) -> np.ndarray:
        """Return what the whole model was allocated in each window."""
        return self.by_window.sum(1) + (0 if self.left_out is None else self.left_out)

    def keeping(self, groups: Container[str]) -> "View":
        """Show only `groups`. Shares and errors remain those of the whole model."""
        kept = np.array([group in groups for group in self.groups])
        columns = ("by_window", "scalars", "tokens", "helping", "reversing")
        return replace(
            self,
            groups=[group for group in self.groups if group in groups],
            left_out=self.totals - self.by_window[:, kept].sum(1),
            **{name: getattr(self, name)[..., kept] for name in columns},
        )

    @property
    def cumulative(self) -> np.ndarray:
        return self.by_window.cumsum(0)

    @property
    def sums(self) -> np.ndarray:
        return self.by_window.sum(0)

    @property
    def settled(self) -> np.ndarray:
        """Return the update by which each group had made 90% of its contribution."""
        reached = _ratio(self.cumulative, self.sums) >= 0.9
        return np.where(reached.any(0), self.updates[reached.argmax(0)], np.nan)

    @property
    def rank_correlation(self) -> np.ndarray:
        """Return for each window Spearman's correlation of the ranking so far with the last."""
        ranks = self.cumulative.argsort(1, kind="stable").argsort(1) - (len(self.groups) - 1) / 2
        return _ratio(ranks @ ranks[-1], ranks[-1] @ ranks[-1])

    @property
    def ranking_settled(self) -> int | None:
        """Return the update from which `rank_correlation` stays at 0.9 or more."""
        holds = np.logical_and.accumulate(self.rank_correlation[::-1] >= 0.9)[::-1]
        return int(self.updates[holds.argmax()]) if holds.any() else None

    def rows(self) -> list[dict[str, Cell]]:
        """Return a row of figures for each group; one that does not apply is None."""
        columns = {
            "sum": self.sums,
            "share": _ratio(self.sums, self.totals.sum()),
            "per_parameter": self.sums / self.scalars,
            **({"per_token": _ratio(self.sums, self.tokens)} if self.tokens.any() else {}),
            "parameters": self.scalars,
            "helping": self.helping,
            "reversing": self.reversing,
            "settled_by": self.settled,
        }
        cells = zip(self.groups, *map(_plain, columns.values()), strict=True)
        return [dict(zip(("group", *columns), row, strict=True)) for row in cells]

    def window_rows(self) -> list[dict[str, Cell]]:
        """Return a row of figures for each group in each window."""
        correlations, cumulative = _plain(self.rank_correlation), self.cumulative
        rows: list[dict[str, Cell]] = []
        for window, (sums, total) in enumerate(zip(self.by_window, self.totals, strict=True)):
            columns = {
                "sum": _plain(sums),
                "share": _plain(_ratio(sums, total)),
                "per_parameter": _plain(sums / self.scalars),
                "cumulative": _plain(cumulative[window]),
            }
            rows += (
                {
                    "group": group,
                    "update": int(self.updates[window]),
                    **{name: column[index] for name, column in columns.items()},
                    "rank_correlation": correlations[window],
                }
                for index, group in enumerate(self.groups)
            )
        return rows

    def to_json(self) -> dict[str, object]:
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
    """Sum the allocations of one loss by a grouping of the parameters.

    `loss` is ``train``, ``valid``, or a pair's, as in ``train/en-es``; the default is the first.
    """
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

    def grouped(values: ArrayLike) -> np.ndarray:
        return np.bincount(owners, values, len(groups))

    helped, hurt = grouped(history.helped.sum(0)), grouped(history.hurt.sum(0))
    return View(
        loss=loss,
        groups=groups,
        updates=history.stops,
        by_window=np.stack(list(map(grouped, history.sums))),
        scalars=grouped([part.scalars for part in store.parts]).astype(np.int64),
        tokens=grouped([(part.tokens or 0) * (by == "frequency") for part in store.parts]),
        helping=_ratio(helped, helped + hurt),
        reversing=_ratio(grouped(history.flipped.sum(0)), grouped(history.moved.sum(0))),
        errors=_errors(history),
        start=int(history.starts[0]),
    )


def views_by_pair(run: str | PathLike[str], loss: str | None = None) -> dict[str, View]:
    """Return a view by layer of each pair's loss."""
    store = Store(Path(run))
    prefix = _choose_loss(store, loss) + "/"
    names = sorted(name for name in store.last_updates() if name.startswith(prefix))
    if not names:
        raise UserError(f"{store.path} has no loss for each pair; train with --lca-by-pair")
    return {name.removeprefix(prefix): view(run, "layer", name) for name in names}


def choose_groups(views: list[View], only: str | None, without: str | None) -> list[View]:
    """Filter by lists of patterns. A pattern matches a group's name, or its start up to a dot."""
    if only is None and without is None:
        return views
    known = list(dict.fromkeys(group for each in views for group in each.groups))

    def matching(flag: str, patterns: str) -> set[str]:
        found: set[str] = set()
        for pattern in map(str.strip, patterns.split(",")):
            forms = pattern, f"{pattern}[. ]*"
            own = {group for group in known if any(fnmatchcase(group, form) for form in forms)}
            if not own:
                listed = ", ".join(known[:20]) + ", ..." * (len(known) > 20)
                raise UserError(f"{flag} '{pattern}' matches none of the groups: {listed}")
            found |= own
        return found

    kept = set(known) if only is None else matching("--only", only)
    kept -= set() if without is None else matching("--without", without)
    if any((kept - {OTHER}).isdisjoint(each.groups) for each in views):
        raise UserError("--only and --without leave a run with no group to show")
    return [each.keeping(kept) for each in views]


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


def _errors(history: LossRecord) -> Errors:
    totals, change, total = history.sums.sum(1), None, None
    for earlier, later in pairwise(history.checks):
        if later.arriving is not None:
            between = (history.stops > earlier.at) & (history.stops <= later.at)
            real = later.arriving - earlier.leaving
            change, total = (change or 0) + real, (total or 0) + float(totals[between].sum()) - real
    jumps = (each.leaving - each.arriving for each in history.checks if each.arriving is not None)
    return Errors(
        allocated=float(totals.sum()),
        integration=_integration_error(history),
        change=change,
        total=total,
        at_commit=sum(jumps),
    )


def _integration_error(history: LossRecord) -> float | None:
    """Between the windows in which ``gauss`` measured its residual, draw a straight line."""
    residuals = np.array(history.residuals, dtype=float)
    known = np.array([each is not None for each in history.residuals])
    if not known.any() or not (known | (np.array(history.rules) == "gauss")).all():
        return None
    return float(np.interp(history.stops, history.stops[known], residuals[known]).sum())


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, giving NaN where `below` is 0."""
    return above / np.where(below == 0, np.nan, below)


def _plain(values: np.ndarray) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]
