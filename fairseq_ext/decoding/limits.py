"""Which tokens may not come next, and which are discouraged.

N hypotheses have written T tokens, and there are V words.
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from fairseq_ext.decoding.settings import Search

PAD, EOS, UNK = 1, 2, 3  # in every fairseq dictionary


def _forbid_endings(log_probs: Tensor, written: Tensor, sequences: Tensor) -> None:
    """Forbid the last token of each of the `sequences` [N or 1, M, n] that it would complete."""
    ending = written[:, None, written.size(1) - sequences.size(2) + 1 :]
    matches = (sequences[..., :-1] == ending).all(-1)
    log_probs.scatter_(1, sequences[..., -1].masked_fill(~matches, PAD), -torch.inf)


def block_repeats(log_probs: Tensor, written: Tensor, size: int) -> None:
    """Forbid each token that would repeat an n-gram of `size` tokens in `written` [N, T]."""
    if 0 < size <= written.size(1):
        _forbid_endings(log_probs, written, written.unfold(1, size, 1))


def _penalise_repeats(scores: Tensor, written: Tensor, penalty: float) -> None:
    if penalty != 1:
        own = scores.gather(1, written)
        scores.scatter_(1, written, torch.where(own < 0, own * penalty, own / penalty))


class Limits:
    """Applies the limits of a search, whose hypotheses start with `given` tokens."""

    def __init__(self, search: Search, given: int, device: torch.device) -> None:
        def upload(ids: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
            return torch.tensor(ids, dtype=torch.long).to(device, non_blocking=True)

        self.search, self.given = search, given
        longer = sorted((each for each in search.forbidden if len(each) > 1), key=len)
        self._sequences = [upload(list(alike))[None] for _, alike in groupby(longer, key=len)]
        never = [PAD, *(each[0] for each in search.forbidden if len(each) == 1)]
        self._never, self._never_first = upload(never), upload([*never, *search.forbidden_first])

    def log_probs(self, logits: Tensor, tokens: Tensor) -> Tensor:
        """Map the `logits` [N, V] that follow `tokens` [N, T] to what the search adds up."""
        search, step = self.search, tokens.size(1) - self.given
        written = tokens if search.rules else tokens[:, self.given :]
        # As in transformers, the penalty acts on logits unless there is a beam.
        if not search.compares_hypotheses:
            _penalise_repeats(logits, written, search.repetition_penalty)
        log_probs = logits.log_softmax(-1)
        if search.compares_hypotheses:
            _penalise_repeats(log_probs, written, search.repetition_penalty)
        if step >= search.max_length:
            log_probs[:, :EOS] = log_probs[:, EOS + 1 :] = -torch.inf
            return log_probs
        log_probs.index_fill_(1, self._never if step else self._never_first, -torch.inf)
        if search.unk_penalty:
            log_probs[:, UNK] -= search.unk_penalty
        if step < search.min_length:
            log_probs[:, EOS] = -torch.inf
        block_repeats(log_probs, written, search.no_repeat_ngram_size)
        for sequences in self._sequences:
            if sequences.size(2) - 1 <= written.size(1):
                _forbid_endings(log_probs, written, sequences)
        if search.rules and search.rules.renormalises and search.compares_hypotheses:
            return log_probs.log_softmax(-1)
        return log_probs
