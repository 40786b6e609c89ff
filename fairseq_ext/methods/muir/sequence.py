"""Tasks in sequence: a pool begins with an earlier pool's L locations, and keeps them fixed."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fairseq_ext.methods.muir.pool import Pool
from fairseq_ext.methods.muir.search import AlignmentSearch
from fairseq_ext.methods.muir.settings import Plan


def grown_state(
    pool: Pool, earlier: Mapping[str, Tensor], rows: Sequence[str], start_row: str
) -> dict[str, Tensor]:
    """Return a state for the new `pool`, given the state and the `rows` of the `earlier` one.

    Locations of new weights start from fresh modules. A further copy of the same weights starts
    as the copy before it is for `start_row`, from duplicates of its modules that are free to learn.
    """
    state = {name: tensor.detach().cpu().clone() for name, tensor in pool.state_dict().items()}
    modules, contexts = state["scaled_modules"], state["contexts"]
    old = _alignment(earlier)
    kept, alignment = len(old), torch.arange(len(modules))
    alignment[:kept], modules[:kept] = old, earlier["scaled_modules"]
    for row, own in zip(rows, earlier["contexts"], strict=True):
        contexts[pool.rows.index(row), :kept] = own
    if len(pool.sharing.copies) > 1:
        length = sum(pool.sizes)
        originals, places = old[-length:].unique(return_inverse=True)
        modules[kept : kept + len(originals)] = modules[originals]
        alignment[kept:] = kept + places
        contexts[:, kept:] = earlier["contexts"][rows.index(start_row), -length:]
    state["search.candidates"][:] = alignment[:, None]
    return state


def _alignment(state: Mapping[str, Tensor]) -> Tensor:
    """Return the alignment [L] with which a stored pool decodes, even in mid-generation."""
    stored = {k.removeprefix("search."): v for k, v in state.items() if k.startswith("search.")}
    locations, columns = stored["candidates"].shape
    search = AlignmentSearch(torch.arange(locations), locations, columns - 1, Plan())
    search.load_state_dict(stored)
    return search.alignment()


class KeptPart:
    """The contexts of the locations that the plan keeps, and the modules that they use.

    They get no gradient, so they do not count in the norm that is clipped.
    """

    def __init__(self, pool: Pool) -> None:
        assert pool.contexts is not None
        self.kept = pool.search.plan.kept
        self.slots = pool.search.alignment()[: self.kept].unique()
        self.modules = pool.scaled_modules.detach()[self.slots]
        self.contexts = pool.contexts.detach()[:, : self.kept].clone()
        locations = torch.arange(self.kept, device=self.slots.device)
        pool.scaled_modules.register_hook(lambda gradient: gradient.index_fill(0, self.slots, 0))
        pool.contexts.register_hook(lambda gradient: gradient.index_fill(1, locations, 0))

    @torch.no_grad()
    def put_back(self, modules: Tensor, contexts: Tensor) -> None:
        """Undo what weight decay did to them, in the pool's tensors or in masters of those."""
        modules.index_copy_(0, self.slots, self.modules.to(modules.dtype))
        contexts[:, : self.kept] = self.contexts
