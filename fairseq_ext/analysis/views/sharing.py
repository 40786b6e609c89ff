"""Which layers and tasks share MUiR's modules."""

from itertools import product
from typing import TypedDict

import torch

from fairseq_ext.errors import UserError
from fairseq_ext.methods.muir import Pool
from fairseq_ext.methods.naming import layer_of, sublayer_of

GROUPINGS = {
    "layer": layer_of,
    "sublayer": sublayer_of,
    "task": lambda name: name.partition(".")[0],  # a domain, or a stack
}


class GroupUse(TypedDict):
    """How one group of locations uses the pool's modules."""

    locations: int
    modules: int
    shares: dict[str, float]
    """This fraction of its locations has a module that the other group, or it again, uses too."""


class PoolUse(TypedDict):
    """How much of a pool is in use, and by which groups of locations."""

    locations: int
    modules: int
    parameters: int
    plain_parameters: int
    groups: dict[str, GroupUse]


def describe_sharing(pool: Pool, by: str = "layer") -> PoolUse:
    """Describe who shares modules, in a form that is ready for JSON."""
    if by not in GROUPINGS:
        raise UserError(f"--by is one of {', '.join(GROUPINGS)}, not {by}")
    counts: dict[str, torch.Tensor] = {}
    sites = list(product(pool.sharing.copies, pool.sites))
    alignments = pool.search.alignment().split(pool.sizes * len(pool.sharing.copies))
    for (copy, site), modules in zip(sites, alignments, strict=True):
        group = copy if copy and by == "task" else GROUPINGS[by](site.name)
        counts[group] = counts.get(group, 0) + modules.bincount(minlength=pool.search.slots)
    return {
        "locations": sum(map(len, alignments)),
        "modules": pool.modules_in_use(),
        "parameters": pool.parameters_in_use(),
        "plain_parameters": sum(site.shape.numel() for _, site in sites),
        "groups": {
            group: {
                "locations": int(own.sum()),
                "modules": int(own.count_nonzero()),
                "shares": {
                    other: float(own[theirs > (other == group)].sum() / own.sum())
                    for other, theirs in counts.items()
                },
            }
            for group, own in counts.items()
        },
    }
