"""Which layers and tasks share MUiR's modules."""

from typing import Any

import torch

from fairseq_ext.analysis import charts
from fairseq_ext.errors import UserError
from fairseq_ext.methods.muir import Pool
from fairseq_ext.methods.naming import layer_of, sublayer_of

GROUPINGS = {
    "layer": layer_of,
    "sublayer": sublayer_of,
    "task": lambda name: name.partition(".")[0],  # a domain, or a stack
}


def describe_sharing(pool: Pool, by: str = "layer") -> dict[str, Any]:
    """Ready for JSON. ``shares[other]`` is the fraction of a group's locations whose module the
    other group uses too; for the group itself, whose module it uses more than once.
    """
    if by not in GROUPINGS:
        raise UserError(f"--by is one of {', '.join(GROUPINGS)}, not {by}")
    counts: dict[str, torch.Tensor] = {}
    for site, modules in zip(pool.sites, pool.search.alignment().split(pool.sizes), strict=True):
        group = GROUPINGS[by](site.name)
        counts[group] = counts.get(group, 0) + modules.bincount(minlength=pool.search.slots)
    return {
        "locations": sum(pool.sizes),
        "modules": pool.modules_in_use(),
        "parameters": pool.parameters_in_use(),
        "plain_parameters": sum(site.shape.numel() for site in pool.sites),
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


def sharing_chart(description: dict[str, Any]) -> Any:
    alt = charts.import_altair()
    cells = [
        {"group": group, "other": other, "share": share}
        for group, each in description["groups"].items()
        for other, share in each["shares"].items()
    ]
    return (
        charts.chart(cells, width=alt.Step(20), height=alt.Step(20))
        .mark_rect()
        .encode(
            alt.X("other:N", sort=None, title="share a module with"),
            alt.Y("group:N", sort=None, title="locations of"),
            alt.Color("share:Q", title=None).scale(scheme="blues", zero=True).legend(format=".0%"),
        )
    )
