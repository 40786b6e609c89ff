"""Runs MUiR's search inside fairseq's trainer."""

from dataclasses import replace
from typing import Any

import torch
from fairseq import metrics
from fairseq.distributed import utils as distributed

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.masters import loss_scale, master_copies, moments
from fairseq_ext.methods.muir import Plan, Pool


class MuirSearch(Callback):
    """Every worker holds the same search, and takes the same decisions."""

    def __init__(self, pool: Pool, workers: int) -> None:
        self.pool, self.search, self.workers = pool, pool.search, workers
        self._sample_size, self._loss_scale = 0.0, 1.0

    def on_start(self, update: int, criterion: Any, optimizer: Any) -> None:
        if self.search.updates != update:  # fine-tuning starts its own count, from a whole model
            self.search.commit()
            self.search.updates.fill_(update)
            self.pool.forget()

    def after_batch(self, optimizer: Any, sample_size: float) -> None:
        self._sample_size += sample_size
        self._loss_scale = loss_scale(optimizer)

    def on_overflow(self) -> None:
        self.search.gradient, self._sample_size = None, 0.0

    def after_update(self, optimizer: Any, update: int) -> None:
        if self.search.under_way:
            self._average_gradient()
        self._sample_size = 0.0
        slots, values = self.pool.step()
        if len(slots):
            modules = self.pool.scaled_modules
            if (master := master_copies(optimizer).get(id(modules))) is not None:
                master[slots] = values
            for moment in moments(optimizer, modules):
                moment[slots] = 0
        metrics.log_scalar("muir_modules", self.pool.modules_in_use(), weight=0, priority=40)
        metrics.log_scalar("muir_parameters", self.pool.parameters_in_use(), weight=0, priority=41)

    def _average_gradient(self) -> None:
        """The logits are no parameters, so fairseq does not do this for them."""
        logits, gradient = self.search.logits, self.search.gradient
        gradient = torch.zeros_like(logits) if gradient is None else gradient
        sums = torch.cat([gradient.flatten(), logits.new_tensor([self._sample_size])])
        if self.workers > 1:
            distributed.all_reduce(sums, distributed.get_data_parallel_group())
        self.search.gradient = sums[:-1].view_as(logits) / (sums[-1] * self._loss_scale)


def search_plan(cfg: Any, run: Any, stored: dict[str, int] | None) -> Plan:
    """`stored` is the schedule of the run that is resumed: a larger --max-update leaves it be."""
    updates = run.optimization.max_update
    plan = Plan(
        generation=cfg.muir_generation,
        fraction=cfg.muir_fraction,
        challenger_mass=cfg.muir_challenger_mass,
        rate=cfg.muir_logit_lr,
        selection=str(cfg.muir_selection),
        seed=run.common.seed,
    )
    times: dict[str, Any] = stored or {"warmup": updates // 10, "stop": updates * 4 // 5}
    given = {"warmup": cfg.muir_warmup, "stop": cfg.muir_stop_update}
    return replace(plan, **times | {name: n for name, n in given.items() if n is not None})
