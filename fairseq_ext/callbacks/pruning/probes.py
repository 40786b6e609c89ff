"""Gradients of the validation loss with respect to the weights that pruning may cut."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from torch import Tensor

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.optimizers import master_copies
from fairseq_ext.callbacks.probing.datasets import sampler_of
from fairseq_ext.callbacks.probing.loss import ProbeLoss
from fairseq_ext.callbacks.probing.probes import Sampler
from fairseq_ext.callbacks.probing.workers import Workers
from fairseq_ext.errors import UserError
from fairseq_ext.methods.lca.rules import Backward, Values
from fairseq_ext.methods.lca.weights import Weights

logger = logging.getLogger(__name__)

_PROBE_BATCHES = 0.7  # as for LCA's own rule gauss


def validation_sampler(training: Training, model: BaseFairseqModel) -> Sampler:
    try:
        return sampler_of(training, model, training.settings.valid_subset.split(",")[0])
    except UserError as error:  # a run under --disable-validation needs no such split
        logger.warning("pruning will score the units on training text, as %s", error)
        return sampler_of(training, model, training.settings.train_subset)


class Probes:
    """Each worker takes a part of every probe. A score that needs no text has no `sampler`."""

    def __init__(
        self,
        training: Training,
        model: BaseFairseqModel,
        criterion: FairseqCriterion,
        optimizer: FairseqOptimizer,
        sampler: Sampler | None,
    ) -> None:
        self.model, self.optimizer, self.sampler = model, optimizer, sampler
        self.workers, self.seed = Workers.of_this_run(), training.settings.seed
        self.loss = ProbeLoss(training, model, criterion, self.workers)
        self.weights = Weights(model)

    def values(self) -> dict[str, Tensor]:
        """Return the present weights in fp32 or wider. They need not be copies."""
        masters = master_copies(self.optimizer)
        named = {name: masters.get(id(p), p).detach() for name, p in self.model.named_parameters()}
        return {n: t.to(torch.promote_types(t.dtype, torch.float32)) for n, t in named.items()}

    def generator(self, update: int) -> np.random.Generator:
        """All workers draw the same numbers, and so does a resumed run."""
        return np.random.default_rng((self.seed, update))

    @contextmanager
    def draw(self, count: int, update: int) -> Iterator[list[Backward]]:
        """Give a backward pass for each of `count` fresh probes, with dropout off."""
        rng = self.generator(update)
        with self.weights.undisturbed(int(rng.integers(2**62))), torch.enable_grad():
            yield [self._backward_on_a_probe(rng) for _ in range(count)]

    def _backward_on_a_probe(self, rng: np.random.Generator) -> Backward:
        assert self.sampler is not None
        share = self.loss.share(self.sampler.draw(_PROBE_BATCHES, rng, self.workers.share))

        def backward(values: Values, weight: float) -> float:
            def work() -> None:
                wanted = [each for each in values.values() if each.requires_grad]
                for term in self.loss(share):
                    if term.requires_grad:
                        (weight * term).backward(inputs=wanted)

            self.weights.run_at(values, work)
            return 0.0  # no score needs the loss itself

        return backward
