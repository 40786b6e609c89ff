"""What a decoder remembers from one step to the next."""

from collections.abc import Callable
from itertools import groupby

import torch
from torch import Tensor, nn

from fairseq_ext.methods.depth.gates import Gating

KeysAndValues = tuple[Tensor, ...]


class DecodingCache:
    """The keys and values of each attention that has run. N hypotheses, G groups of them.

    All hypotheses of a sentence share one copy of its source's keys and values, so a beam
    neither projects nor reorders those.
    """

    def __init__(self) -> None:
        self._past: dict[nn.Module, KeysAndValues] = {}  # each [steps, N, H, D]
        self._reorders: dict[nn.Module, Tensor] = {}
        self._sources: dict[nn.Module, KeysAndValues] = {}  # each [sentences, H, S, D]
        self._live_sources: dict[nn.Module, KeysAndValues] = {}  # each [G, H, S, D]
        self._groups_on_host: list[int] = []
        self.groups = torch.empty(0, dtype=torch.long)
        """This holds the sentence of each group, and has the shape [G]."""
        self.gating: Gating | None = None
        """The decoder keeps each sentence's gates here, so that they hold for a whole decode."""

    def reorder(self, order: Tensor) -> None:
        """Note the beam's new order; `extend` applies it in the copy that it makes anyway."""
        for attention in self._past:
            pending = self._reorders.get(attention)
            self._reorders[attention] = order if pending is None else pending[order]

    def extend(self, attention: nn.Module, *step: Tensor) -> KeysAndValues:
        """Add one step's keys and values [N, H, 1, D]; return all so far [N, H, steps, D]."""
        grown = tuple(new.permute(2, 0, 1, 3) for new in step)
        if attention in self._past:
            order = self._reorders.pop(attention, None)
            grown = tuple(
                _append(old, order, new)
                for old, new in zip(self._past[attention], grown, strict=True)
            )
        self._past[attention] = grown
        return tuple(each.permute(1, 2, 0, 3) for each in grown)

    def follow(self, sentences: list[int], device: torch.device) -> None:
        """Group the hypotheses by their N `sentences`, where those come in equal runs."""
        runs = [list(run) for _, run in groupby(sentences)]
        groups = [run[0] for run in runs] if len(set(map(len, runs))) == 1 else sentences
        if groups != self._groups_on_host:
            self._groups_on_host, self.groups = groups, torch.tensor(groups, device=device)
            self._live_sources.clear()

    def source(self, attention: nn.Module, project: Callable[[], KeysAndValues]) -> KeysAndValues:
        """Return the keys and values of each group's source; `project` gives all sentences'."""
        if attention not in self._sources:
            self._sources[attention] = tuple(each.contiguous() for each in project())
        if attention not in self._live_sources:
            self._live_sources[attention] = tuple(
                each.index_select(0, self.groups) for each in self._sources[attention]
            )
        return self._live_sources[attention]


def _append(old: Tensor, order: Tensor | None, new: Tensor) -> Tensor:
    if order is None or old.requires_grad:
        return torch.cat([old if order is None else old[:, order], new])
    grown = new.new_empty(len(old) + 1, *new.shape[1:])
    torch.index_select(old, 1, order, out=grown[:-1])
    grown[-1:] = new
    return grown
