"""What each unit is worth: by LCA, or by one of its three controls. The least worth goes first."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from fairseq_ext.callbacks.pruning.probes import Probes
from fairseq_ext.methods.lca.rules import Path, Values, gauss
from fairseq_ext.surgery.blocks import Block

Worth = dict[str, Tensor]
"""By a block's name, this has a float64 tensor [units] that is the same on all workers."""
ScoreState = dict[str, dict[str, Tensor]]

_GRADIENT_PROBES = 12


class Score:
    """It follows the training of some `blocks`, for as long as they are to be cut."""

    reads_text = False

    def __init__(self, probes: Probes, blocks: list[Block], state: ScoreState) -> None:
        self.probes, self.blocks = probes, blocks

    def end_window(self, update: int) -> None:
        """Take note of the updates since the last call."""

    def worth(self, update: int) -> Worth:
        raise NotImplementedError

    def after_cut(self, blocks: list[Block], kept: Mapping[str, Tensor]) -> None:
        self.blocks = blocks

    def state_dict(self) -> ScoreState:
        """Return the `state` with which a resumed run goes on."""
        return {}

    def _per_parameter(self, sums: Worth) -> Worth:
        """The units of two stacks may differ in size."""
        size = {name: p.numel() for name, p in self.probes.model.named_parameters()}
        return {
            block.name: sums[block.name] * block.units / sum(size[name] for name in block.dims)
            for block in self.blocks
        }

    def _add_up(self, own: Iterable[Tensor]) -> Worth:
        """Sum each block's figures over the workers, in one exchange."""
        whole = self.probes.workers.add_up(torch.cat(list(own)))
        parts = whole.split([block.units for block in self.blocks])
        return {block.name: part for block, part in zip(self.blocks, parts, strict=True)}


class AllocatedLoss(Score):
    """A unit is worth the fall of the loss that LCA has allocated to its weights so far.

    A checkpoint holds the weights at which the open window began, so no save has to end one.
    """

    reads_text = True

    def __init__(self, probes: Probes, blocks: list[Block], state: ScoreState) -> None:
        super().__init__(probes, blocks, state)
        now = probes.values()
        start = state.get("start", now)
        self.start = {name: start[name].to(like, copy=True) for name, like in now.items()}
        like = next(iter(now.values()))
        self.helped = {b.name: like.new_zeros(b.units, dtype=torch.float64) for b in blocks}
        for name, stored in state.get("helped", {}).items():
            self.helped[name].copy_(stored)

    def end_window(self, update: int) -> None:
        now, wanted = self.probes.values(), {name for b in self.blocks for name in b.dims}
        with self.probes.draw(2, update) as backwards:
            path = Path(self.start, now, *backwards)
            for name, point in path.point.items():
                point.requires_grad_(name in wanted)  # spares the embeddings' gradients
            gauss(path)
        own = (b.sum_by_unit({name: path.allocation(name) for name in b.dims}) for b in self.blocks)
        for name, allocation in self._add_up(own).items():
            self.helped[name] -= allocation
        for name, start in self.start.items():
            start.copy_(now[name])

    def worth(self, update: int) -> Worth:
        return self._per_parameter(self.helped)

    def after_cut(self, blocks: list[Block], kept: Mapping[str, Tensor]) -> None:
        super().after_cut(blocks, kept)
        for name, units in kept.items():
            self.helped[name] = self.helped[name][units.to(self.helped[name].device)]
        self.start = {name: each.clone() for name, each in self.probes.values().items()}

    def state_dict(self) -> ScoreState:
        return {"start": self.start, "helped": self.helped}


class GradientTimesWeight(Score):
    """A unit is worth the mean of |dL/dm| over some probes, for a mask m on its output.

    That is |sum of weight * gradient| over its slice of the output matrix. As Michel et al. (2019)
    do, each block's scores are scaled to length 1.
    """

    reads_text = True

    def worth(self, update: int) -> Worth:
        values = self.probes.values()
        outputs = [values[block.output].requires_grad_() for block in self.blocks]
        with self.probes.draw(_GRADIENT_PROBES, update) as backwards:
            slopes = []
            for backward in backwards:
                for output in outputs:
                    output.grad = torch.zeros_like(output)
                backward(values, 1)
                slopes.append(self._add_up(self._slope(b, values) for b in self.blocks))
        sums = {b.name: torch.stack([s[b.name] for s in slopes]).abs().sum(0) for b in self.blocks}
        return {name: torch.nn.functional.normalize(each, dim=0) for name, each in sums.items()}

    @staticmethod
    def _slope(block: Block, values: Values) -> Tensor:
        weight = values[block.output]
        assert weight.grad is not None
        return block.sum_by_unit({block.output: weight.detach() * weight.grad})


class Magnitude(Score):
    """A unit is worth the mean square of its weights."""

    def worth(self, update: int) -> Worth:
        values = self.probes.values()
        own = (b.sum_by_unit({name: values[name].square() for name in b.dims}) for b in self.blocks)
        return self._per_parameter(self._add_up(own))  # so that no two devices round differently


class Chance(Score):
    def worth(self, update: int) -> Worth:
        rng = self.probes.generator(update)
        return {block.name: torch.from_numpy(rng.random(block.units)) for block in self.blocks}


SCORES: dict[str, type[Score]] = {
    "lca": AllocatedLoss,
    "gradient": GradientTimesWeight,
    "magnitude": Magnitude,
    "random": Chance,
}
