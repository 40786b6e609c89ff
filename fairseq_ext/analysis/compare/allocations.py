"""LCA of several runs: the seeds of a system are averaged, and systems stand side by side."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from fairseq_ext.analysis.lca import View
from fairseq_ext.analysis.tables import Cell
from fairseq_ext.errors import UserError


@dataclass
class Seeds:
    """These are the views of one system's runs, which have the same groups."""

    views: dict[Path, View]

    def __post_init__(self) -> None:
        (first, own), *others = self.views.items()
        for path, view in others:
            if odd := set(own.groups) ^ set(view.groups):
                raise UserError(
                    f"{first} and {path} cannot be seeds of one system, as only one has "
                    f"{min(odd)}; give each a name of its own, as in a={first} b={path}"
                )

    @property
    def groups(self) -> list[str]:
        return next(iter(self.views.values())).groups

    @property
    def updates(self) -> np.ndarray:
        """Return each update [U] at which a window of any run ends."""
        return np.unique(np.concatenate([view.updates for view in self.views.values()]))

    def curves(self) -> np.ndarray:
        """Return the running sums [runs, U, G]. They are straight within a window.

        A run that has ended keeps its last value, so the mean curve ends at the mean total.
        """
        updates = self.updates

        def curve(view: View, group: str) -> np.ndarray:
            sums = view.cumulative[:, view.groups.index(group)]
            return np.interp(updates, [view.start, *view.updates], [0, *sums])

        views = self.views.values()
        return np.array([[curve(v, group) for group in self.groups] for v in views]).swapaxes(1, 2)

    def window_rows(self) -> list[dict[str, Cell]]:
        """Return the mean running sum of each group at each update, with its standard error."""
        curves, count = self.curves(), len(self.views)
        means = curves.mean(0)
        errors = curves.std(0, ddof=1) / count**0.5 if count > 1 else None
        return [
            {
                "group": group,
                "update": update,
                "cumulative": float(means[at, place]),
                "standard_error": None if errors is None else float(errors[at, place]),
            }
            for at, update in enumerate(self.updates.tolist())
            for place, group in enumerate(self.groups)
        ]

    def rows(self) -> list[dict[str, Cell]]:
        """Return the mean total of each group, with its standard error."""
        return [
            {
                "group": row["group"],
                "sum": row["cumulative"],
                "standard_error": row["standard_error"],
            }
            for row in self.window_rows()[-len(self.groups) :]
        ]

    def to_json(self) -> dict[str, object]:
        runs = {str(path): asdict(view.errors) for path, view in self.views.items()}
        return {"errors": runs, "groups": self.rows(), "windows": self.window_rows()}


def common_loss(systems: dict[str, Seeds]) -> str:
    losses = {view.loss: path for each in systems.values() for path, view in each.views.items()}
    if len(losses) > 1:
        listed = ", and ".join(f"{path} has the {loss} loss" for loss, path in losses.items())
        raise UserError(f"{listed}; choose one that all runs have, with --loss")
    return next(iter(losses))


def all_groups(systems: dict[str, Seeds]) -> list[str]:
    """List the groups of all systems. One that a deeper system adds follows its neighbour there."""
    listed: list[str] = []
    for each in systems.values():
        place = 0
        for group in each.groups:
            if group not in listed:
                listed.insert(place, group)
            place = listed.index(group) + 1
    return listed
