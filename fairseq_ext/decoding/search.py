"""Beam search with the results of fairseq's or of transformers', and one wait a step.

The device only ranks each hypothesis's next tokens, and the host does the bookkeeping. There are
G unfinished sentences of K hypotheses with T tokens, and C candidates to continue each sentence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.decoding.finishing import BestFinished, Finished, Hypothesis
from fairseq_ext.decoding.limits import EOS, Limits
from fairseq_ext.decoding.sampling import TokenSampler
from fairseq_ext.decoding.settings import Search
from fairseq_ext.decoding.stepping import Stepper
from fairseq_ext.errors import UserError
from fairseq_ext.nn.beam_cache import Moves


class _Candidates(NamedTuple):
    """Each is [G, C]."""

    parents: np.ndarray
    tokens: np.ndarray
    totals: np.ndarray
    """The log-probability of the whole hypothesis, which is -inf where there is none."""

    def take(self, columns: np.ndarray) -> "_Candidates":
        return _Candidates(*(np.take_along_axis(each, columns, 1) for each in self))


@torch.no_grad()
def beam_search(
    model: Stepper, search: Search, count: int, prefix: Sequence[int], device: torch.device
) -> list[list[Hypothesis]]:
    """Return the hypotheses of each of the `count` sentences that `model` has read, best first.

    Each follows the `prefix`, which is the decoder's start and then any opening.
    """

    def upload(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device, non_blocking=True)

    beam, given = search.beam, len(prefix)
    limits = Limits(search, given, device)
    keeps_best = search.rules is not None and search.compares_hypotheses
    finished = [
        BestFinished(search, given - 1) if keeps_best else Finished(search) for _ in range(count)
    ]
    running = finished
    # All of a beam is the same at first, so the first step runs one hypothesis of each sentence.
    tokens = np.tile(prefix, (count, 1, 1))  # [G, K, T]
    totals = np.zeros((count, 1, 1), np.float32)  # [G, K, T], up to each token of the text
    for length in range(1, given):
        model.read(upload(tokens[:, 0, :length]))

    for step in range(search.max_length + 1):
        written = upload(tokens).flatten(0, 1)
        log_probs = limits.log_probs(model.logits(written), written)
        candidates = _propose(log_probs, totals[..., -1], beam, search.sampler)

        ends = (candidates.tokens == EOS) & (candidates.totals > -np.inf)
        for row, column in zip(*ends[:, :beam].nonzero(), strict=True):
            parent, total = candidates.parents[row, column], candidates.totals[row, column]
            running[row].add(tokens[row, parent, given:], np.append(totals[row, parent], total))

        candidates.totals[ends] = -np.inf
        going_on = candidates.take(ends.argsort(1, kind="stable")[:, :beam])
        bests = zip(running, going_on.totals.max(1).tolist(), strict=True)
        stays = [best > -np.inf and found.wants_more(best, step + 1) for found, best in bests]
        kept = _fill_gaps(np.array(stays))
        if not len(kept):
            break
        running, parents = [running[row] for row in kept], going_on.parents[kept]
        filled = np.flatnonzero(kept != np.arange(len(kept)))
        model.advance(Moves(upload(kept), upload(parents), upload(filled), kept))
        tokens, totals = (
            np.concatenate([old[kept[:, None], parents], new[kept, :, None]], 2)
            for old, new in ((tokens, going_on.tokens), (totals, going_on.totals))
        )

    results = [found.best_first() for found in finished]
    if not all(results):
        raise UserError(
            "no translation is possible: the model's scores are not numbers, as after training "
            "that diverged or an overflow in float16, or the limits on the search leave no token"
        )
    return results


def _propose(
    log_probs: Tensor, totals: np.ndarray, beam: int, sampler: TokenSampler | None
) -> _Candidates:
    """Continue the hypotheses whose log-probabilities so far are `totals` [G, K]."""
    count, width = totals.shape
    if sampler is None:  # one more than the beam, as one of them may be EOS
        gains, tokens = log_probs.topk(min(beam + 1, log_probs.size(1)))
    else:
        tokens = sampler.draw(log_probs, beam // width)
        gains = log_probs.gather(1, tokens)
    # This is the step's only wait. float32 holds any token below 2^24 exactly.
    both = torch.stack([gains.float(), tokens.float()]).cpu().numpy().reshape(2, count, width, -1)
    sums = np.where(np.isnan(both[0]), -np.inf, both[0]) + totals[..., None]
    parents = np.tile(np.arange(width).repeat(tokens.size(1)), (count, 1))
    found = _Candidates(
        parents, both[1].astype(np.int64).reshape(count, -1), sums.reshape(count, -1)
    )
    if sampler is not None:
        return found
    return found.take((-found.totals).argsort(1, kind="stable")[:, : 2 * beam])


def _fill_gaps(stays: np.ndarray) -> np.ndarray:
    """Order the sentences that stay so that few move: the last ones take the others' places."""
    left = int(stays.sum())
    order = np.arange(left)
    order[~stays[:left]] = left + np.flatnonzero(stays[left:])
    return order
