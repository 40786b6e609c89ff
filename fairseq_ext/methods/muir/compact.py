"""Reads `Pool.compact_state`, whose size follows the parameters in use.

A module with at most c users costs more than their blocks do, so the blocks are stored in its
place. On loading they become the module's slices again, and their contexts pick one each.
"""

import torch
from torch import Tensor

from fairseq_ext.methods.muir.pool import Pool


def unpack(pool: Pool, state: dict[str, Tensor], prefix: str) -> None:
    """Replace the compact entries of `state` by a full state that generates the same weights."""

    def take(name: str) -> Tensor:
        return state.pop(f"{prefix}compact.{name}").cpu()

    alignment = take("alignment").long()
    shared, stored = pool.shared_slots(alignment), take("modules")
    modules = state[f"{prefix}scaled_modules"] = stored.new_zeros(pool.scaled_modules.shape)
    modules[shared] = stored
    if pool.contexts is not None:
        contexts = state[f"{prefix}contexts"] = stored.new_zeros(pool.contexts.shape)
        contexts[:, shared[alignment]] = take("contexts")
        locations = (~shared[alignment]).nonzero()[:, 0]
        slots, order = alignment[locations].sort(stable=True)
        seats = torch.arange(len(slots)) - torch.searchsorted(slots, slots)  # among a slot's users
        for row, blocks in enumerate(take("blocks")):
            slices = seats * len(contexts) + row
            modules[slots, slices] = blocks[order].to(modules) / pool.lr_scale
            contexts[row, locations[order], slices] = 1
    pool.search.settle(alignment)
    state.update(pool.search.state_dict(prefix=f"{prefix}search."))
