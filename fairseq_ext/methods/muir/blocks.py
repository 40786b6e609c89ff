"""Finds the weights that can be generated, and cuts them into blocks of m x n."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

_WITH_MATRICES = (
    nn.Linear,
    nn.Conv1d,
    nn.Conv2d,
    nn.RNNBase,
    nn.RNNCellBase,
    nn.MultiheadAttention,
)


class Site(NamedTuple):
    """A site is one weight [outputs, inputs, *kernel]. Each position of a kernel is a matrix."""

    name: str
    model: str
    module: nn.Module
    attribute: str
    shape: torch.Size


def find_sites(
    models: Mapping[str, nn.Module], block: tuple[int, int], exclude: Iterable[nn.Module]
) -> tuple[list[Site], list[str]]:
    """Return the weights to generate, and the names of the matrices that stay plain."""
    everything = nn.ModuleList(models.values())
    excluded = {inner for outer in exclude for inner in outer.modules()}
    owners = Counter(id(p) for each in everything.modules() for p in each.parameters(False))
    sites, plain, seen = [], [], set()
    for model_name, model in models.items():
        for path, module in model.named_modules(prefix=model_name):
            if module in seen or not isinstance(module, _WITH_MATRICES):
                continue
            seen.add(module)
            for attribute, weight in module.named_parameters(recurse=False):
                if "weight" not in attribute:
                    continue
                name = f"{path}.{attribute}".lstrip(".")
                divides = not (weight.size(0) % block[0] or weight.size(1) % block[1])
                if divides and owners[id(weight)] == 1 and module not in excluded:
                    sites.append(Site(name, model_name, module, attribute, weight.shape))
                else:
                    plain.append(name)
    return sites, plain


def cut(weight: Tensor, block: tuple[int, int]) -> Tensor:
    """Cut a weight [outputs, inputs, *kernel] into its tiles, of shape [blocks, m * n]."""
    m, n = block
    tiles = weight.reshape(weight.size(0) // m, m, weight.size(1) // n, n, -1)
    return tiles.permute(4, 0, 2, 1, 3).reshape(-1, m * n)


def assemble(blocks: Tensor, shape: torch.Size, block: tuple[int, int]) -> Tensor:
    """Put together the weight that `cut` took apart."""
    m, n = block
    tiles = blocks.view(-1, shape[0] // m, shape[1] // n, m, n)
    return tiles.permute(1, 3, 2, 4, 0).reshape(shape).contiguous()
