"""The units that pruning removes, as slices of a model's tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_ext.methods.host import upload

HEADS, FFN = "heads", "ffn"


class Cut(NamedTuple):
    """A cut leaves of a tensor the indices `kept` along `dim`."""

    dim: int
    kept: Tensor

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.detach().index_select(self.dim, upload(self.kept, tensor.device))


@dataclass(frozen=True)
class Block:
    """An attention, whose units are its heads, or a feed-forward net with its hidden units.

    Unit u owns the indices from u * `width` to (u + 1) * `width` of each tensor in `dims`.
    """

    name: str
    kind: str
    units: int
    width: int
    dims: Mapping[str, int]
    """By a tensor's name, this is the dimension along which the units lie."""
    output: str
    """This tensor holds the weights through which the units write to the residual stream."""

    def sum_by_unit(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Add up each unit's scalars in those of the block's `tensors` that are given: [units]."""
        first, *others = (
            tensor.movedim(self.dims[name], 0).reshape(self.units, -1).sum(1).double()
            for name, tensor in tensors.items()
        )
        return sum(others, first)

    def cuts(self, kept: Tensor) -> dict[str, Cut]:
        """Return, by each tensor's name, the cut that leaves the units `kept`."""
        indices = (kept[:, None] * self.width + torch.arange(self.width)).flatten()
        return {name: Cut(dim, indices) for name, dim in self.dims.items()}


def replace_data(parameter: Tensor, values: Tensor) -> None:
    """Give a parameter values of another shape. It stays the object that others refer to."""
    parameter.grad = None
    # Autograd remembers a leaf's shape for as long as any graph lives, unless its type changes.
    other = torch.float32 if values.dtype == torch.float64 else torch.float64
    parameter.data = values.new_empty(0, dtype=other)
    parameter.data = values


def cut_parameters(model: nn.Module, cuts: Mapping[str, Cut]) -> None:
    for name, cut in cuts.items():
        parameter = model.get_parameter(name)
        replace_data(parameter, cut.of(parameter))
        owner = model.get_submodule(name.rpartition(".")[0])
        if isinstance(owner, nn.Linear):
            owner.out_features, owner.in_features = owner.weight.shape
