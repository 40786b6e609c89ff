"""Adds the callbacks' terms to the loss of any criterion, and logs them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from fairseq import metrics
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.meters import Log, total
from fairseq_ext.callbacks.wrappers import unwrapped
from fairseq_ext.data.batch import Batch

_PREFIX = "term_"

Result = tuple[Tensor, float, Log]


@contextmanager
def adding_terms(criterion: FairseqCriterion, callbacks: Iterable[Callback]) -> Iterator[None]:
    """A criterion's loss is a sum over its sample size, so each term counts that many times."""
    callbacks = [each for each in callbacks if type(each).loss_terms is not Callback.loss_terms]

    def add(
        _module: FairseqCriterion, given: tuple[BaseFairseqModel, Batch], result: Result
    ) -> Result:
        (model, sample, *_), (loss, size, log) = given, result
        for callback in callbacks:
            for name, term in callback.loss_terms(unwrapped(model), sample).items():
                if term.numel() != 1:
                    raise ValueError(f"the loss term {name} must be one number, not {term.shape}")
                key, summed = _PREFIX + name, term.float().sum() * size
                loss, log = loss + summed, {**log, key: log.get(key, 0) + summed.detach()}
        return loss, size, log

    with unwrapped(criterion).register_forward_hook(add) if callbacks else nullcontext():
        yield


def log_terms(logging_outputs: list[Log]) -> None:
    names = (key for log in logging_outputs for key in log if key.startswith(_PREFIX))
    for name in dict.fromkeys(names):
        if size := float(total(logging_outputs, "sample_size")):
            mean = total(logging_outputs, name) / size
            metrics.log_scalar(name, mean, size, priority=30, round=4)
