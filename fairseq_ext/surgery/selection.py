"""How many units go at each cut, and which."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ext.surgery.blocks import FFN, HEADS, Block

_BUNDLE, _WORTH_BUNDLING = 8, 256  # a GPU's matrix kernels want multiples of 8


class Quota(NamedTuple):
    """Some blocks compete: together they lose so many `bundles`, each of `bundle` units."""

    blocks: list[str]
    kind: str
    bundle: int
    bundles: int

    def at_cut(self, cut: int, cuts: int) -> int:
        """Count the bundles that go at this one of the `cuts`, from 0 up."""
        return self.bundles * (cut + 1) // cuts - self.bundles * cut // cuts


def plan_quotas(blocks: Sequence[Block], fractions: Mapping[str, float], even: bool) -> list[Quota]:
    """Share out the `fractions` of each kind of unit: to each block if `even`, else to all at once.

    A fraction is rounded to the nearest count that leaves every block a unit.
    """
    quotas = []
    for kind in (HEADS, FFN):
        alike = [block for block in blocks if block.kind == kind]
        are_large = all(b.units >= _WORTH_BUNDLING and b.units % _BUNDLE == 0 for b in alike)
        bundle = _BUNDLE if kind == FFN and are_large else 1
        for rivals in [[block] for block in alike] if even else [alike]:
            total = sum(block.units for block in rivals) // bundle
            going = min(int(fractions[kind] * total + 0.5), total - len(rivals))
            if going:
                quotas.append(Quota([block.name for block in rivals], kind, bundle, going))
    return quotas


def plan_cuts(start: int, end: int, cuts: int) -> list[int]:
    """List the updates after which to cut: evenly spaced from `start`, and the last at `end`."""
    return sorted({end - (end - start) * each // max(cuts - 1, 1) for each in range(cuts)})


def survivors(worth: Mapping[str, Tensor], bundles: int, bundle: int) -> dict[str, Tensor]:
    """Remove the `bundles` of least worth, and return the ascending indices that each block keeps.

    `worth` is [units] for each block. A block's units are bundled in the order of their worth, and
    its best bundle always stays.
    """
    ranked = {name: each.sort(stable=True) for name, each in worth.items()}
    offers = [each.values.view(-1, bundle).sum(1)[:-1] for each in ranked.values()]
    owners = torch.cat([torch.full(each.shape, block) for block, each in enumerate(offers)])
    losers = owners[torch.cat(offers).argsort(stable=True)[:bundles]]
    lost = losers.bincount(minlength=len(offers)).tolist()
    return {
        name: each.indices[count * bundle :].sort().values
        for (name, each), count in zip(ranked.items(), lost, strict=True)
    }
