"""Trains a student's layers on translations.

The tables of words stay frozen, so the trained weights fit any trimming of the vocabulary. An
encoder that is frozen too reads each batch only once.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from math import inf, isfinite
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils import clip_grad_norm_
from torch.nn.utils.rnn import pad_sequence

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.description import EOS
from fairseq_ext.nn.dropout import Dropout
from fairseq_ext.nn.encoder import Encoded
from fairseq_ext.serving.text import TextRules
from fairseq_ext.shrinking.text import Lesson
from fairseq_ext.text.languages import Pair

USUAL_RATE = 1e-2
"""Trials start from this rate. Each tensor's is this share of its root mean square."""
_WARM_UP = 0.05
_LEAST_SCALE = 0.02  # so that a bias of zeros can move
_BATCH_TOKENS = {"cpu": 800, "cuda": 4000}
_MOST_TOKENS = 250
_STATES_BYTES = 2 * 2**30
_SMOOTHING, _DROPOUT = 0.1, 0.1
_PAD = 1  # in every fairseq dictionary


@dataclass
class StudentBatch:
    pair: Pair
    source: Tensor
    """The shape is [B, S], with padding on the left."""
    target: Tensor
    """It runs from the decoder's start to EOS, and has the shape [B, T + 1]."""
    states: Tensor | None = None
    """A frozen encoder's output [B, S, C] is kept here, while there is room."""


def make_batches(
    student: TrainedModel, rows: Iterable[Lesson], device: torch.device
) -> list[StudentBatch]:
    """Number the rows, and group those of one pair and of like lengths."""
    own, rules = student.description, TextRules(student.description)
    source_words, target_words = student.task.dictionaries
    most = [min(limit, _MOST_TOKENS) for limit in student.model.max_positions()]
    examples: dict[Pair, list[tuple[np.ndarray, np.ndarray]]] = {}
    for pair, source, target in rows:
        asked = [*own.source_opening(pair), *rules.tokens(source, pair), own.source_end(pair)]
        answer = [*own.target_opening(pair), *rules.target_tokens(target, pair), EOS]
        ids = list(map(target_words.index, [own.decoder_start(pair), *answer]))
        if len(asked) <= most[0] and len(answer) <= most[1] and target_words.unk() not in ids[1:]:
            numbered = np.array(list(map(source_words.index, asked))), np.array(ids)
            examples.setdefault(pair, []).append(numbered)
    batches = []
    for pair, each in examples.items():
        each.sort(key=lambda example: 2 * len(example[1]) + len(example[0]))
        start = 0
        while start < len(each):
            group = each[start : start + max(1, _BATCH_TOKENS[device.type] // len(each[start][1]))]
            sources, targets = (list(map(torch.from_numpy, s)) for s in zip(*group, strict=True))
            padded = pad_sequence(sources, True, _PAD, "left"), pad_sequence(targets, True, _PAD)
            batches.append(StudentBatch(pair, *padded))
            start += len(group)
    return batches


def rate_at(done: float) -> float:
    """Return the share of the peak rate when the share `done` of the training is done."""
    return max(0.0, min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))


def search_rate(loss_at: Callable[[float], float], most_trials: int = 5) -> float:
    """Step from the usual rate by factors of 3, until both neighbours of the best are worse."""
    losses: dict[int, float] = {}
    best = 0
    while len(losses) < most_trials:
        untried = [step for step in (best, best - 1, best + 1) if step not in losses]
        if not untried:
            break
        loss = loss_at(USUAL_RATE * 3.0 ** untried[0])
        losses[untried[0]] = loss if isfinite(loss) else inf
        best = min(losses, key=lambda step: (losses[step], step))
    return USUAL_RATE * 3.0**best


@cache
def fastest_type(device: torch.device) -> torch.dtype:
    """Choose bfloat16 where a quick timing shows its products to be much faster."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32

    def seconds(kind: torch.dtype) -> float:
        square, start = torch.ones(512, 512, dtype=kind), perf_counter()
        square @ square
        return perf_counter() - start

    short, full = (min(seconds(k) for _ in range(5)) for k in (torch.bfloat16, torch.float32))
    return torch.bfloat16 if 1.5 * short < full else torch.float32


class Distiller:
    """Adam on the layers of a student. Gates and LayerDrop stay as they are in translation."""

    def __init__(self, student: TrainedModel, trains_encoder: bool, device: torch.device) -> None:
        self._student, self._model = student, student.model.to(device).requires_grad_(False)
        self._device, self._trains_encoder, self._room = device, trains_encoder, _STATES_BYTES
        self.dtype = fastest_type(device)
        self._stacks = [self._model.decoder, *[self._model.encoder] * trains_encoder]
        parts = ("layers", "layer_norm", "layernorm_embedding")
        names = ["decoder", *["encoder"] * trains_encoder]
        prefixes = tuple(f"{name}.{part}." for name in names for part in parts)
        self._weights = {
            name: weight.requires_grad_()
            for name, weight in self._model.named_parameters()
            if name.startswith(prefixes)
        }
        self.restart()

    def restart(self, weights: dict[str, Tensor] | None = None) -> None:
        """Forget Adam's moments, and go back to `weights` if they are given."""
        if weights is not None:
            self._model.load_state_dict(self._model.state_dict() | weights)
        groups = [
            {
                "params": [each],
                "scale": max(float(each.detach().square().mean()) ** 0.5, _LEAST_SCALE),
            }
            for each in self._weights.values()
        ]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)

    def weights(self) -> dict[str, Tensor]:
        return {name: each.detach().to("cpu", copy=True) for name, each in self._weights.items()}

    def state(self) -> dict[str, Any]:
        return {"weights": self.weights(), "optimizer": self._optimizer.state_dict()}

    def load(self, state: dict[str, Any]) -> None:
        self.restart(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])

    def update(self, batch: StudentBatch, rate: float, drops_out: bool = False) -> float:
        """Learn from one batch, unless its gradient is not finite, and return its loss a token."""
        self._set_dropout(drops_out)
        total, tokens = self._loss(batch, _SMOOTHING)
        (total / tokens).backward()
        if clip_grad_norm_(self._weights.values(), 1.0).isfinite():
            for group in self._optimizer.param_groups:
                group["lr"] = rate * group["scale"]
            self._optimizer.step()
        self._optimizer.zero_grad()
        return float(total.detach()) / tokens

    @torch.no_grad()
    def loss_on(self, batches: list[StudentBatch]) -> float:
        """Return the cross-entropy, in nats a token."""
        self._set_dropout(False)
        losses = [self._loss(batch, smoothing=0) for batch in batches]
        return sum(float(total) for total, _ in losses) / sum(tokens for _, tokens in losses)

    def _set_dropout(self, is_on: bool) -> None:
        for layer in (layer for stack in self._stacks for layer in stack.layers):
            if isinstance(layer.dropout, Dropout):
                layer.dropout.train(is_on).p = _DROPOUT

    def _loss(self, batch: StudentBatch, smoothing: float) -> tuple[Tensor, int]:
        """Sum the loss over the text's tokens and EOS; the decoder is given its opening."""
        target, decoder = batch.target.to(self._device), self._model.decoder
        given = len(self._student.description.target_opening(batch.pair))
        wanted = target[:, 1 + given :]
        is_word = wanted != _PAD
        with torch.autocast(self._device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            features = decoder.decode(target[:, :-1], self._encode(batch)).features
            logits = decoder.logits(features[:, given:][is_word]).float()
        total = cross_entropy(logits, wanted[is_word], reduction="sum", label_smoothing=smoothing)
        return total, len(logits)

    def _encode(self, batch: StudentBatch) -> Encoded:
        source, pairs = batch.source.to(self._device), [str(batch.pair)] * len(batch.source)
        if self._trains_encoder:
            return self._model.encoder.encode(source, pairs)
        states = batch.states
        if states is None:
            states = self._model.encoder.encode(source, pairs).states.to(self.dtype)
            if states.nbytes <= self._room:
                batch.states, self._room = states.cpu(), self._room - states.nbytes
        return Encoded(states.to(self._device), source == _PAD, pairs)


def train_briefly(
    distiller: Distiller, batches: list[StudentBatch], updates: int, rate: float, seed: int
) -> None:
    """Run the whole schedule in so many updates, as a trial."""
    for done, batch in enumerate(islice(in_passes(batches, seed), updates)):
        distiller.update(batch, rate * rate_at((done + 0.5) / updates))


def in_passes(batches: list[StudentBatch], seed: int, done: int = 0) -> Iterator[StudentBatch]:
    """Yield the batches without end, in a new order for each pass, but for the first `done`."""
    number, start = divmod(done, len(batches))
    while True:
        yield from random.Random(f"{seed} {number}").sample(batches, len(batches))[start:]
        number, start = number + 1, 0
