"""A decoding cache in which the hypotheses of a sentence share their history."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.methods.labels import Labels
from fairseq_ext.nn.attention import attention_bias
from fairseq_ext.nn.cache import DecodingCache, KeysAndValues
from fairseq_ext.nn.encoder import Encoded


class Moves(NamedTuple):
    """How a search goes from one step to the next, with G sentences of K hypotheses left."""

    sentences: Tensor
    """Each sentence's place at the last step, as [G]. Only those in `filled` have a new one."""
    parents: Tensor
    """Which of its sentence's hypotheses each one continues, as [G, K]."""
    filled: Tensor
    """The places of finished sentences, to which sentences from the batch's end have moved."""
    sentences_on_host: np.ndarray


class BeamCache(DecodingCache):
    """It never reorders keys or values, which costs a beam search a sixth of its time.

    The layers see the K hypotheses of a sentence as its K newest positions. Each step appends
    their keys and values to the sentence's L slots, and a mask shows each hypothesis only the
    slots of its own ancestors.
    """

    def __init__(self, source: Encoded) -> None:
        super().__init__()
        padding = source.padding
        self.encoded = source
        """These are the sentences that the search began with, finished ones included."""
        self.memory_bias = attention_bias(padding[:, None, None], source.states.dtype)
        self.pairs = list(Labels.of(source.pairs or ()).names)
        """This holds each pair of the batch once."""
        self.places: list[int] = []
        """This is the step at which each of the L slots was filled."""
        self._unrelated = padding.new_zeros(len(padding), 1, 0)  # [G, K, L]
        self._slots: dict[nn.Module, Tensor] = {}  # each [G, 2, H, room for L, D]
        self._memories: dict[nn.Module, Tensor] = {}  # each [G, 2, H, S, D]

    def __len__(self) -> int:
        return len(self._unrelated)

    def start_step(self, dtype: torch.dtype) -> Tensor:
        """Give each hypothesis a new slot, and return the bias [G, 1, K, L] of self-attention."""
        sentences, width, _ = self._unrelated.shape
        self.places += [self.places[-1] + 1 if self.places else 0] * width
        siblings = ~torch.eye(width, dtype=torch.bool, device=self._unrelated.device)
        self._unrelated = torch.cat([self._unrelated, siblings.expand(sentences, -1, -1)], 2)
        return attention_bias(self._unrelated[:, None], dtype)

    def extend(self, attention: nn.Module, *step: Tensor) -> KeysAndValues:
        """Add one step's keys and values [G, H, K, D]; return all so far [G, H, L, D]."""
        sentences, heads, width, size = step[0].shape
        end = self._unrelated.size(2)
        start, slots = end - width, self._slots.get(attention)
        if slots is None or slots.size(3) < end:
            earlier, slots = slots, step[0].new_empty(sentences, 2, heads, end * 3 // 2 + 64, size)
            if earlier is not None:
                slots[:, :, :, :start] = earlier[:, :, :, :start]
            self._slots[attention] = slots
        so_far = slots[:, :, :, :end].unbind(1)
        for kept, new in zip(so_far, step, strict=True):
            kept[:, :, start:] = new
        return so_far

    def source(self, attention: nn.Module, project: Callable[[], KeysAndValues]) -> KeysAndValues:
        if attention not in self._memories:
            self._memories[attention] = torch.stack(project(), 1)
        return self._memories[attention].unbind(1)

    def advance(self, moves: Moves) -> None:
        used, left = self._unrelated.size(2), len(moves.sentences)
        if left < len(self):
            self.memory_bias = self.memory_bias[moves.sentences]
            self.gating = self.gating and self.gating.select(moves.sentences_on_host)
            movers = moves.sentences[moves.filled]
            for store, length in ((self._slots, used), (self._memories, None)):
                for attention, tensor in store.items():
                    if len(movers):
                        tensor[moves.filled, :, :, :length] = tensor[movers, :, :, :length]
                    store[attention] = tensor[:left]
        self._unrelated = self._unrelated[moves.sentences[:, None], moves.parents]
