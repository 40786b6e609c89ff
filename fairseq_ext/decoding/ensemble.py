"""Several models that step as one, with the mean of their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairseq_ext.decoding.stepping import Stepper
from fairseq_ext.nn.beam_cache import Moves


def mean_log_probs(members: Sequence[Tensor], words: int | None) -> Tensor:
    """Average the members' log-probabilities [N, V] as probabilities, among the first `words`."""
    return torch.stack([each[:, :words] for each in members]).logsumexp(0).log_softmax(-1)


@dataclass
class Ensemble:
    """A `Stepper` made of one or more."""

    members: Sequence[Stepper]
    words: int | None = None
    """It predicts only so many symbols, as if the language tokens after them were gone."""
    temperature: float = 1.0
    """Each member's logits are divided by this."""
    starts: Sequence[int] = ()
    """If the members' decoders start from different tokens, these are those."""

    def read(self, tokens: Tensor) -> None:
        for member, own in zip(self.members, self._own(tokens), strict=True):
            member.read(own)

    def logits(self, tokens: Tensor) -> Tensor:
        each = [
            m.logits(own).float() for m, own in zip(self.members, self._own(tokens), strict=True)
        ]
        if self.temperature != 1:
            each = [logits / self.temperature for logits in each]
        if len(each) > 1:
            return mean_log_probs([logits.log_softmax(-1) for logits in each], self.words)
        (logits,) = each  # one model needs only the search's softmax over the vocabulary
        if self.words is not None:
            logits[:, self.words :] = -torch.inf
        return logits

    def advance(self, moves: Moves) -> None:
        for member in self.members:
            member.advance(moves)

    def _own(self, tokens: Tensor) -> list[Tensor]:
        restarted = [pad(tokens[:, 1:], (1, 0), value=start) for start in self.starts]
        return restarted or [tokens] * len(self.members)
