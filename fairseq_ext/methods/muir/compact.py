"""A pool's state in a form whose size follows the parameters in use.

A module with at most c users costs more than their blocks do, so the blocks are stored in its
place. On loading they become the module's slices again, and their contexts pick one each.
"""

import torch
from torch import Tensor

from fairseq_ext.methods.muir.pool import Pool


def _shared_slots(pool: Pool, alignment: Tensor) -> Tensor:
    """Return a mask [slots] of the modules that cost less to store than their users' blocks."""
    users = alignment.bincount(minlength=pool.search.slots) * len(pool.sharing.rows)
    return users > (0 if pool.contexts is None else pool.sharing.context)


@torch.no_grad()
def pack(pool: Pool, prefix: str = "") -> dict[str, Tensor]:
    """Return a small state for inference, which `load_state_dict` takes like the whole one."""
    alignment = pool.search.alignment()
    shared = _shared_slots(pool, alignment)
    packed = {"alignment": alignment.int(), "modules": pool.scaled_modules[shared]}
    if pool.contexts is not None:
        inlined = ~shared[alignment]
        packed["contexts"] = pool.contexts[:, ~inlined]
        packed["blocks"] = torch.stack([pool.blocks(row)[inlined] for row in pool.sharing.rows])
    state = {f"{prefix}compact.{name}": tensor for name, tensor in packed.items()}
    return state | pool.adapters.state_dict(prefix=f"{prefix}adapters.")


def unpack(pool: Pool, state: dict[str, Tensor], prefix: str) -> None:
    """Replace the compact entries of `state` by a full state that generates the same weights."""

    def take(name: str) -> Tensor:
        return state.pop(f"{prefix}compact.{name}").cpu()

    alignment = take("alignment").long()
    shared, stored = _shared_slots(pool, alignment), take("modules")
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
