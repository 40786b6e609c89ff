"""Beam search with the results of fairseq's, in fewer operations and one wait a step.

The device only ranks each hypothesis's next tokens, and the host does the bookkeeping. There are
G unfinished sentences of K hypotheses with T tokens, and C candidates to continue each sentence.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.search import BeamSearch
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor

from fairseq_ext.decoding.proposals import TokenSampler, block_repeats
from fairseq_ext.decoding.unpadded import encode_by_length
from fairseq_ext.errors import UserError
from fairseq_ext.nn.beam_cache import BeamCache, Moves
from fairseq_ext.nn.decoder import Decoder

Hypothesis = dict[str, Any]


def is_plain(generator: SequenceGenerator) -> bool:
    """Tell whether `search` does all that `generator` would."""
    return (
        type(generator) is SequenceGenerator
        and type(generator.search) is BeamSearch
        and generator.lm_model is None
        and generator.token_indices_to_suppress is None
        and _can_share_history(generator.model)
    )


def _can_share_history(ensemble: EnsembleModel) -> bool:
    decoders = [getattr(model, "decoder", None) for model in ensemble.models]
    return all(isinstance(each, Decoder) and not each.need_attn for each in decoders)


class _Predictor:
    """Runs the models, and keeps their states in step with the search."""

    def __init__(self, ensemble: EnsembleModel, net_input: dict[str, Any]) -> None:
        self.ensemble, self.device = ensemble, net_input["src_tokens"].device
        self.states: list[dict[str, Any]] = [{} for _ in ensemble.models]
        self.caches: list[BeamCache] = []
        if _can_share_history(ensemble):
            self.encoded = encode_by_length(ensemble, net_input)
            members = zip(ensemble.models, self.encoded, self.states, strict=True)
            self.caches = [model.decoder.start_beam(*rest) for model, *rest in members]
        else:
            self.encoded = ensemble.forward_encoder(net_input)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def predict(self, tokens: Tensor, temperature: float) -> Tensor:
        """Map tokens [G * K, T] to the log-probabilities of the next, [G * K, V]."""
        return self.ensemble.forward_decoder(tokens, self.encoded, self.states, temperature)[0]

    def advance(self, sentences: np.ndarray, parents: np.ndarray, width: int) -> None:
        """Keep `sentences` [G], and continue `parents` [G, K] among their `width` hypotheses."""
        filled = np.flatnonzero(sentences != np.arange(len(sentences)))
        moves = Moves(self.upload(sentences), self.upload(parents), self.upload(filled), sentences)
        for cache in self.caches:
            cache.advance(moves)
        if not self.caches:
            order = (moves.sentences[:, None] * width + moves.parents).flatten()
            self.ensemble.reorder_incremental_state(self.states, order)
            self.encoded = self.ensemble.reorder_encoder_out(self.encoded, order)


class _Candidates(NamedTuple):
    """Each is [G, C]."""

    parents: np.ndarray
    tokens: np.ndarray
    totals: np.ndarray
    """The log-probability of the whole hypothesis, which is -inf where there is none."""

    def take(self, columns: np.ndarray) -> "_Candidates":
        return _Candidates(*(np.take_along_axis(each, columns, 1) for each in self))


@torch.no_grad()
def search(
    generator: SequenceGenerator,
    net_input: dict[str, Any],
    start: int,
    sampler: TokenSampler | None = None,
) -> list[list[Hypothesis]]:
    """Decode a batch of one pair from the token `start`, with the settings of `generator`.

    With a `sampler`, each place in the beam is an independent sample.
    Returns each sentence's hypotheses in fairseq's form, on the CPU, best first.
    """
    count, source_length = net_input["src_tokens"].shape
    beam, eos = generator.beam_size, generator.eos
    limit = int(generator.max_len_a * source_length + generator.max_len_b)
    limit = min(limit, generator.max_len - 1)
    if generator.min_len > limit:
        raise UserError(f"--min-len {generator.min_len} is above the limit of {limit} tokens")
    predictor = _Predictor(generator.model, net_input)
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    owners = np.arange(count)
    # All of a beam is the same at first, so the first step runs one hypothesis of each sentence.
    tokens = np.full((count, 1, 1), start)  # [G, K, T]
    totals = np.zeros((count, 1, 1), np.float32)  # [G, K, T], up to each token

    for step in range(limit + 1):
        written = predictor.upload(tokens).flatten(0, 1)
        log_probs = predictor.predict(written, generator.temperature)
        _forbid(log_probs, written[:, 1:], generator, limit)
        candidates = _propose(log_probs, totals[..., -1], beam, sampler)

        ends = (candidates.tokens == eos) & (candidates.totals > -np.inf)
        for row, column in zip(*ends[:, :beam].nonzero(), strict=True):
            if len(found := finished[owners[row]]) < beam:
                parent, total = candidates.parents[row, column], candidates.totals[row, column]
                found.append(_ended(tokens[row, parent], totals[row, parent], total, generator))

        candidates.totals[ends] = -np.inf
        going_on = candidates.take(ends.argsort(1, kind="stable")[:, :beam])
        has_room = np.array([len(finished[owner]) < beam for owner in owners])
        kept = _fill_gaps(has_room & (going_on.totals > -np.inf).any(1))
        if step == limit or not len(kept):
            break
        owners, parents = owners[kept], going_on.parents[kept]
        predictor.advance(kept, parents, tokens.shape[1])
        tokens, totals = (
            np.concatenate([old[kept[:, None], parents], new[kept, :, None]], 2)
            for old, new in ((tokens, going_on.tokens), (totals, going_on.totals))
        )

    if not all(finished):
        raise UserError(
            "no translation is possible: the model's scores are not numbers, as after training "
            "that diverged or an overflow in float16, or the limits on the search leave no token"
        )
    return [sorted(found, key=lambda each: -float(each["score"])) for found in finished]


def _forbid(log_probs: Tensor, written: Tensor, generator: SequenceGenerator, limit: int) -> None:
    step, eos = written.size(1), generator.eos
    log_probs[:, generator.pad] = -torch.inf
    if generator.unk_penalty:
        log_probs[:, generator.unk] -= generator.unk_penalty
    if step >= limit:
        log_probs[:, :eos] = log_probs[:, eos + 1 :] = -torch.inf
    elif step < generator.min_len:
        log_probs[:, eos] = -torch.inf
    if generator.repeat_ngram_blocker is not None:
        block_repeats(log_probs, written, generator.repeat_ngram_blocker.no_repeat_ngram_size)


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


def _ended(
    tokens: np.ndarray, totals: np.ndarray, total: float, generator: SequenceGenerator
) -> Hypothesis:
    """Add EOS to a hypothesis, whose log-probability is then `total`."""
    divisor = len(tokens) ** generator.len_penalty if generator.normalize_scores else 1
    return {
        "tokens": torch.from_numpy(np.append(tokens[1:], generator.eos)),
        "score": torch.tensor(total / divisor, dtype=torch.float32),
        "positional_scores": torch.from_numpy(np.diff(np.append(totals, total))),
        "attention": torch.empty(0),
        "alignment": torch.empty(0),
    }
