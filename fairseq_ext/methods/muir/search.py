"""The search for the alignment: which module each of L locations uses."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.methods.host import Mirror, upload
from fairseq_ext.methods.muir.settings import Plan

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class AlignmentSearch(nn.Module):
    """All its state is in buffers, so a model's checkpoint holds a generation that is under way.

    The host mirrors what it needs of them, and reads the device once in a generation.
    """

    candidates: Tensor  # [L, 1 + challengers]; the first column is the incumbent
    picked: Tensor  # [L] bool: challenged in this generation
    logits: Tensor  # like candidates
    moments: Tensor  # [2, *logits]: their own Adam's
    lots: Tensor  # [L]: the column that chance has chosen, or -1 where the logits decide
    age: Tensor  # updates in this generation
    generation: Tensor
    updates: Tensor

    def __init__(self, alignment: Tensor, slots: int, challengers: int, plan: Plan) -> None:
        super().__init__()
        self.slots, self.plan = slots, plan
        self.gradient: Tensor | None = None
        """This is the logits' gradient, summed over the backward passes since the last update."""
        candidates = alignment[:, None].repeat(1, 1 + challengers)
        self.register_buffer("candidates", candidates)
        self.register_buffer("picked", torch.zeros(len(alignment), dtype=torch.bool))
        self.register_buffer("logits", torch.zeros(candidates.shape))
        self.register_buffer("moments", torch.zeros(2, *candidates.shape))
        self.register_buffer("lots", torch.full_like(alignment, -1))
        for counter in ("age", "generation", "updates"):
            self.register_buffer(counter, torch.tensor(0))
        self._counts: dict[str, Mirror[int]] = defaultdict(Mirror)
        self._picked: Mirror[np.ndarray] = Mirror()
        self._terms: Mirror[tuple[Tensor, Tensor, Tensor]] = Mirror()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "AlignmentSearch":
        """Follow the model to its device, but not to half precision."""
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)

    def _count(self, name: str, add: int = 0) -> int:
        """Return the buffer `age`, `generation` or `updates`, after adding to it."""
        counter, mirror = getattr(self, name), self._counts[name]
        count = mirror.get(lambda: int(counter), counter) + add
        if add:
            mirror.set(count, counter.fill_(count))
        return count

    def _picked_on_host(self) -> np.ndarray:
        return self._picked.get(lambda: self.picked.cpu().numpy().copy(), self.picked)

    def _pick(self, picked: np.ndarray) -> None:
        self._picked.set(picked, self.picked.copy_(upload(picked, self.picked.device)))

    @property
    def under_way(self) -> bool:
        return bool(self._picked_on_host().any())

    def mixture(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each term's location, module and weight; an unpicked location has one term."""
        is_absent, locations, terms = self._terms.get(self._find_terms, self.picked)
        logits = self.logits.detach()
        if torch.is_grad_enabled():
            logits.requires_grad_().register_hook(self._collect)
        weights = logits.masked_fill(is_absent, -torch.inf).softmax(-1)
        modules, weights = (e.flatten().index_select(0, terms) for e in (self.candidates, weights))
        return locations, modules, weights

    def _find_terms(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return a mask of the candidates that take no part, and the others' rows and places."""
        live = self._picked_on_host()[:, None].repeat(self.candidates.size(1), axis=1)
        live[:, 0] = True
        device, terms = self.picked.device, np.flatnonzero(live)
        return upload(~live, device), upload(terms // live.shape[1], device), upload(terms, device)

    def _collect(self, gradient: Tensor) -> None:
        self.gradient = gradient if self.gradient is None else self.gradient + gradient

    def alignment(self) -> Tensor:
        """Return each location's most probable module [L], which a commit would fix now."""
        same = self.candidates[:, :, None] == self.candidates[:, None]
        mass = (same * self.logits.softmax(-1)[:, None]).sum(-1)
        # argmax takes the first of equals, which is the incumbent.
        columns = torch.where(self.lots < 0, mass.argmax(-1), self.lots)
        return self.candidates.gather(1, columns[:, None])[:, 0]

    @torch.no_grad()
    def advance(self) -> Tensor:
        """Call after each update. Returns the free slots that must now be drawn afresh."""
        updates = self._count("updates", add=1)
        if self.under_way:
            self._adam_step()
            if self._count("age") >= self.plan.generation or updates >= self.plan.stop:
                self.commit()
        self.gradient = None
        if self.plan.warmup <= updates < self.plan.stop and not self.under_way:
            return self.propose()
        return self.lots[:0]

    def _adam_step(self) -> None:
        age = self._count("age", add=1)
        gradient = torch.zeros_like(self.logits) if self.gradient is None else self.gradient
        self.moments[0].lerp_(gradient, 1 - _BETAS[0])
        self.moments[1].lerp_(gradient.square(), 1 - _BETAS[1])
        mean, square = (self.moments[i] / (1 - _BETAS[i] ** age) for i in (0, 1))
        self.logits -= self.plan.rate * mean / (square.sqrt() + _EPSILON)

    def commit(self) -> None:
        self.settle(self.alignment())

    def settle(self, alignment: Tensor) -> None:
        """Make `alignment` [L] the incumbent, unchallenged."""
        self.candidates.copy_(alignment[:, None])
        for state in (self.logits, self.moments):
            state.zero_()
        self._counts["age"].set(0, self.age.zero_())
        self._pick(np.zeros(len(self.picked), dtype=bool))
        self.lots.fill_(-1)

    def random(self, purpose: int) -> np.random.Generator:
        """Return a generator that is alike on all workers, and after a resume."""
        return np.random.default_rng((self.plan.seed, self._count("generation"), purpose))

    def propose(self) -> Tensor:
        """Start a generation. Returns the free slots among its challengers."""
        self._count("generation", add=1)
        plan, rng = self.plan, self.random(0)
        incumbents = self.candidates[:, 0].cpu().numpy()
        locations, rivals = len(incumbents), self.candidates.size(1) - 1
        searching = locations - plan.kept
        picked = plan.kept + rng.permutation(searching)[: math.ceil(plan.fraction * searching)]
        challengers = incumbents[rng.integers(locations, size=len(picked) * rivals)]
        free = np.flatnonzero(np.bincount(incumbents, minlength=self.slots) == 0)
        lucky = np.flatnonzero(rng.random(len(challengers)) < plan.fresh)[: len(free)]
        challengers[lucky] = free[: len(lucky)]

        def tensor(array: np.ndarray) -> Tensor:
            return upload(array, self.candidates.device, torch.long)

        rows = tensor(picked)
        self._pick(self._picked_on_host() | np.isin(np.arange(locations), picked))
        self.candidates[rows, 1:] = tensor(challengers).view(-1, rivals)
        if plan.challenger_mass is not None:
            odds = plan.challenger_mass / rivals / (1 - plan.challenger_mass)
            self.logits[:, 1:].index_fill_(0, rows, math.log(odds))
        if plan.selection == "random":
            self.lots[rows] = tensor(rng.integers(1 + rivals, size=len(picked)))
        return tensor(free[: len(lucky)])
