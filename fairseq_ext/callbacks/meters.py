"""Keeps fairseq's meters from reading the device before a line of the log is written."""

from collections.abc import Callable, Iterable

import torch
from fairseq import metrics
from fairseq.logging.meters import AverageMeter, MetersDict
from torch import Tensor

Log = dict[str, Tensor | float]
"""A criterion reports these sums of a batch. A tensor among them is a scalar on the device."""


def total(logs: Iterable[Log], name: str) -> Tensor | float:
    return sum(log.get(name, 0) for log in logs)


def as_numbers(log: Log) -> Log:
    """Turn the scalar tensors of a log into Python's numbers, with one read from the device."""
    scalars = {key: v for key, v in log.items() if isinstance(v, Tensor) and not v.dim()}
    if not scalars:
        return log
    return log | dict(zip(scalars, torch.stack(list(scalars.values())).tolist(), strict=True))


def drop_meter(meters: MetersDict, name: str) -> None:
    del meters[name]
    meters.priorities = [entry for entry in meters.priorities if entry[-1] != name]


def log_lazily(name: str, read: Callable[[], float], priority: int) -> None:
    """Log what `read` returns at the moment when a line is written."""
    for meters in metrics.get_active_aggregators():
        if isinstance(meters.get(name), AverageMeter):  # an older checkpoint brought it along
            drop_meter(meters, name)
    metrics.log_derived(name, lambda _: read(), priority)


def leave_unrounded(meters: MetersDict) -> None:
    """The trainer rounds each update's own `meters`, one read each, though it prints none."""
    for name, meter in list(meters.items()):
        if isinstance(meter, AverageMeter):
            meter.round = None
        elif name == "ppl":  # the trainer discards it, but only after working it out
            drop_meter(meters, name)
