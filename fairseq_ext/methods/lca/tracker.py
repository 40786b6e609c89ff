"""LCA for any training loop."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.methods.lca.records import Allocation, Split, Window
from fairseq_ext.methods.lca.rules import (
    ACROSS_A_WINDOW,
    RULES,
    AddUp,
    Path,
    Values,
    gauss_in,
)
from fairseq_ext.methods.lca.weights import Weights

Batch = Any
"""A batch is whatever the caller's own `draw` returns and its `loss` takes."""


class Probe(NamedTuple):
    """A probe says how to measure one loss."""

    draw: Callable[[np.random.Generator], Batch]
    """It returns a fresh batch, which is independent of the training batches."""
    loss: Callable[[Batch], Tensor | Iterable[Tensor]]
    """It returns the model's mean loss on such a batch, or yields terms that add up to that."""


class Tracker:
    """Call `step` after each step of the optimiser, and `end_window` after the last.

    `probes` is one Probe, or several by name. `splits` cuts tensors into parts that are counted
    apart. `update` is how many updates came before. Where several workers share the probes, each
    one's `loss` gives its part of the mean, and `add_up` sums a tensor over them, in place.
    """

    def __init__(
        self,
        model: nn.Module | Weights,
        probes: Probe | Mapping[str, Probe],
        rule: str = "gauss",
        window: int = 15,
        *,
        splits: Mapping[str, Split] | None = None,
        update: int = 0,
        seed: int = 1,
        add_up: AddUp | None = None,
    ) -> None:
        if rule not in RULES or window < 1:
            raise ValueError(f"the rule is one of {', '.join(RULES)}, and the window at least 1")
        self.weights = model if isinstance(model, Weights) else Weights(model)
        self.probes = {"train": probes} if isinstance(probes, Probe) else probes
        self.rule, self.window, self.seed, self.splits = rule, window, seed, splits or {}
        self.update, self.add_up = update, add_up
        self._start = _copy(self.weights.read())
        self._sizes = {name: s.parts or int(s.labels.max()) + 1 for name, s in self.splits.items()}
        self._labels = {
            name: self.splits[name].labels.to(tensor.device)
            for name, tensor in self._start.items()
            if name in self.splits
        }
        self.parts = [name for name in self._start for _ in range(self._sizes.get(name, 1))]
        """This names the tensor that each part belongs to."""
        self._totals = {name: np.zeros(len(self.parts)) for name in self.probes}
        self._begin_window()

    def _begin_window(self) -> None:
        self._window_start = self.update
        self._allocations: dict[str, Allocation] = {}
        self._reversals = torch.zeros(2, len(self.parts), dtype=torch.float64)
        self._first_move: dict[str, tuple[Tensor, Tensor]] = {}

    def step(self) -> Window | None:
        """Returns the window that this update ends, if it ends one."""
        self.update += 1
        if self.update - self._window_start <= 2:
            self._watch_direction()
        if self.rule not in ACROSS_A_WINDOW:
            self._allocate()
        return self.end_window() if self.update % self.window == 0 else None

    def end_window(self) -> Window | None:
        """End the window and return it, or None if there has been no update since the last one."""
        if self.update == self._window_start:
            return None
        self._first_move = {}
        if self.rule in ACROSS_A_WINDOW:
            self._allocate()
        span = self._window_start, self.update
        moved, flipped = self._reversals.cpu().numpy()
        window = Window(*span, self.rule, self._allocations, moved, flipped)
        for name, allocation in self._allocations.items():
            self._totals[name] += allocation.sums
        self._begin_window()
        return window

    def totals(self, group: Callable[[str], str] = str, loss: str = "train") -> dict[str, float]:
        """Sum the allocation of all ended windows by the `group` of each tensor's name."""
        sums = dict.fromkeys(map(group, self.parts), 0.0)
        for name, value in zip(self.parts, self._totals[loss].tolist(), strict=True):
            sums[group(name)] += value
        return sums

    def measure(self, loss: str, batch: Batch) -> float:
        """Return the loss of that name on `batch`, at the present weights."""
        values = {name: _widen(tensor) for name, tensor in self.weights.read().items()}
        with self.weights.undisturbed(self.seed):
            own = self._backward(self.probes[loss], batch, values, 0)
        return float(own if self.add_up is None else self.add_up(own))

    def _allocate(self) -> None:
        now = self.weights.read()
        for name, probe in self.probes.items():
            # The exact rule keeps to one probe, so that its steps add up to one change of loss.
            moment = 0 if self.rule == "exact" else self.update
            rng = np.random.default_rng((self.seed, zlib.crc32(name.encode()), moment))
            with self.weights.undisturbed(int(rng.integers(2**62))):
                batches = [probe.draw(rng) for _ in range(2 if self.rule == "gauss" else 1)]
                backwards = (partial(self._backward, probe, batch) for batch in batches)
                allocation = self._follow(Path(self._start, now, *backwards, add_up=self.add_up))
            earlier = self._allocations.get(name)
            self._allocations[name] = allocation if earlier is None else earlier + allocation
        for name, start in self._start.items():
            start.copy_(now[name])

    def _follow(self, path: Path) -> Allocation:
        number = -(-self.update // self.window)
        residual = gauss_in(number, path) if self.rule == "gauss" else RULES[self.rule](path)
        path.gather()

        def figures(name: str) -> tuple[Tensor, ...]:
            scalars = path.allocation(name)
            return scalars, scalars < 0, scalars > 0

        sums, helped, hurt = self._by_part(figures).cpu().numpy()
        return Allocation(sums, helped, hurt, residual and abs(residual))

    def _backward(self, probe: Probe, batch: Batch, values: Values, weight: float) -> Tensor:
        def work() -> Tensor:
            terms = probe.loss(batch)
            total = next(iter(values.values())).new_zeros((), dtype=torch.float64)
            for term in [terms] if isinstance(terms, Tensor) else terms:
                if term.requires_grad:
                    (weight * term).backward(inputs=list(values.values()))
                total += term.detach().reshape(())
            return total

        with torch.set_grad_enabled(weight != 0):
            return self.weights.run_at(values, work)

    def _watch_direction(self) -> None:
        """Count reversals within the window, so that a resumed run needs no earlier weights."""
        now = self.weights.read()
        if self.update - self._window_start == 1:
            self._first_move = {
                name: (after, (after - self._start[name]).sign().char())
                for name, after in _copy(now).items()
            }
            return

        def figures(name: str) -> tuple[Tensor, ...]:
            between, first = self._first_move.pop(name)
            agreement = (now[name] - between).sign() * first
            return agreement != 0, agreement < 0

        self._reversals = self._by_part(figures)  # read when the window ends

    def _by_part(self, figures: Callable[[str], tuple[Tensor, ...]]) -> Tensor:
        """Sum the `figures` of each part's scalars, to a float64 tensor [figures, parts]."""
        columns = []
        for name in self._start:
            split = self.splits.get(name)
            rows = torch.stack(
                [_row_sums(each, split.dim if split else 0) for each in figures(name)]
            )
            if split is None:
                columns.append(rows.sum(1, keepdim=True))
            else:
                parts = rows.new_zeros(len(rows), self._sizes[name])
                columns.append(parts.index_add_(1, self._labels[name], rows))
        return torch.cat(columns, 1)


def _row_sums(tensor: Tensor, dim: int) -> Tensor:
    """Sum all dimensions but `dim`. Only the sums become float64: a whole copy would be slow."""
    if tensor.dim() < 2:
        return tensor.reshape(-1).double()
    rows = tensor.movedim(dim, 0).flatten(1)
    return rows.sum(1, dtype=torch.int32 if rows.dtype == torch.bool else None).double()


def _widen(tensor: Tensor, copy: bool = False) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32), copy=copy)


def _copy(values: Values) -> dict[str, Tensor]:
    return {name: _widen(tensor, copy=True) for name, tensor in values.items()}
