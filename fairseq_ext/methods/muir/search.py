"""The search for the alignment: which module each of L locations uses."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.methods.muir.settings import Plan

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class AlignmentSearch(nn.Module):
    """All its state is in buffers, so a model's checkpoint holds a generation that is under way."""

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

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "AlignmentSearch":
        """Follow the model to its device, but not to half precision."""
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)

    @property
    def under_way(self) -> bool:
        return bool(self.picked.any())

    def mixture(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each term's location, module and weight; an unpicked location has one term."""
        live = self.picked[:, None].repeat(1, self.candidates.size(1))
        live[:, 0] = True
        logits = self.logits.detach()
        if torch.is_grad_enabled():
            logits.requires_grad_().register_hook(self._collect)
        weights = logits.masked_fill(~live, -torch.inf).softmax(-1)
        return live.nonzero()[:, 0], self.candidates[live], weights[live]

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
        self.updates += 1
        if self.under_way:
            self._adam_step()
            if self.age >= self.plan.generation or self.updates >= self.plan.stop:
                self.commit()
        self.gradient = None
        if self.plan.warmup <= self.updates < self.plan.stop and not self.under_way:
            return self.propose()
        return self.lots[:0]

    def _adam_step(self) -> None:
        self.age += 1
        gradient = torch.zeros_like(self.logits) if self.gradient is None else self.gradient
        self.moments[0].lerp_(gradient, 1 - _BETAS[0])
        self.moments[1].lerp_(gradient.square(), 1 - _BETAS[1])
        mean, square = (self.moments[i] / (1 - _BETAS[i] ** int(self.age)) for i in (0, 1))
        self.logits -= self.plan.rate * mean / (square.sqrt() + _EPSILON)

    def commit(self) -> None:
        self.settle(self.alignment())

    def settle(self, alignment: Tensor) -> None:
        """Make `alignment` [L] the incumbent, unchallenged."""
        self.candidates.copy_(alignment[:, None])
        for state in (self.picked, self.logits, self.moments, self.age):
            state.zero_()
        self.lots.fill_(-1)

    def random(self, purpose: int) -> np.random.Generator:
        """Return a generator that is alike on all workers, and after a resume."""
        return np.random.default_rng((self.plan.seed, int(self.generation), purpose))

    def propose(self) -> Tensor:
        """Start a generation. Returns the free slots among its challengers."""
        self.generation += 1
        plan, rng = self.plan, self.random(0)
        incumbents = self.candidates[:, 0].cpu().numpy()
        locations, rivals = len(incumbents), self.candidates.size(1) - 1
        picked = rng.permutation(locations)[: math.ceil(plan.fraction * locations)]
        challengers = incumbents[rng.integers(locations, size=len(picked) * rivals)]
        free = np.flatnonzero(np.bincount(incumbents, minlength=self.slots) == 0)
        lucky = np.flatnonzero(rng.random(len(challengers)) < plan.fresh)[: len(free)]
        challengers[lucky] = free[: len(lucky)]

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.candidates)

        rows = tensor(picked)
        self.picked[rows] = True
        self.candidates[rows, 1:] = tensor(challengers).view(-1, rivals)
        if plan.challenger_mass is not None:
            odds = plan.challenger_mass / rivals / (1 - plan.challenger_mass)
            self.logits[rows, 1:] = math.log(odds)
        if plan.selection == "random":
            self.lots[rows] = tensor(rng.integers(1 + rivals, size=len(picked)))
        return tensor(free[: len(lucky)])
