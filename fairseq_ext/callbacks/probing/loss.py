"""The loss that LCA allocates, for the model and the criterion of any task."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from fairseq import utils
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.probing.probes import PADDING
from fairseq_ext.callbacks.probing.workers import Workers
from fairseq_ext.data.batch import Batch


class Share(NamedTuple):
    """One worker's batches of a probe."""

    batches: list[Batch]
    size: Tensor
    """This counts the target tokens of the whole probe, on all workers."""


class ProbeLoss:
    """LCA allocates the mean loss of a target token, without regularisers or a teacher."""

    def __init__(
        self, training: Training, model: nn.Module, criterion: FairseqCriterion, workers: Workers
    ) -> None:
        self.training, self.model, self.workers = training, model, workers
        self.criterion = criterion
        has_plain_form = hasattr(self.criterion, "cross_entropy")
        self._compute = (
            partial(self.criterion.cross_entropy, reduce=True) if has_plain_form else self.criterion
        )
        self._checkpointed: list[BaseFairseqModel] = [
            m for m in model.modules() if hasattr(m, "precheckpoint_forward")
        ]

    def share(self, batches: list[Batch]) -> Share:
        """Put this worker's `batches` on the model's device. All workers call this together."""
        device = next(self.model.parameters()).device
        size = torch.full((), float(sum(map(_size, batches))), device=device)
        move = partial(Tensor.to, device=device, non_blocking=True)
        moved = [utils.apply_to_sample(move, batch) for batch in batches]
        return Share(moved, self.workers.add_up(size).clamp(min=1))

    def __call__(self, share: Share) -> Iterator[Tensor]:
        """Yield one term for each batch; the terms of all workers add up to the loss."""
        with self.training.around(lambda callback: callback.around_probe()), self._evaluating():
            for batch in share.batches:
                yield self._compute(self.model, batch)[0] / share.size

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """fairseq's own activation checkpointing cannot give the gradients of chosen tensors."""
        was_training, wrappers = self.criterion.training, [m.forward for m in self._checkpointed]
        self.criterion.eval()
        for module in self._checkpointed:
            module.forward = module.precheckpoint_forward
        try:
            yield
        finally:
            self.criterion.train(was_training)
            for module, wrapper in zip(self._checkpointed, wrappers, strict=True):
                module.forward = wrapper


def _size(batch: Batch) -> int:
    """Count the tokens to predict, or the examples where each has one label."""
    target = batch.get("target")
    if not isinstance(target, Tensor):
        return batch.get("ntokens", 1)
    is_text = target.dtype == torch.long and target.dim() == 2 and target.size(1) > 1
    return int((target != PADDING).sum()) if is_text else len(target)
