"""Runs MUiR's search inside fairseq's trainer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.distributed import utils as distributed
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from torch import Tensor

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.context import Origin
from fairseq_ext.callbacks.meters import log_lazily
from fairseq_ext.callbacks.muir import checks
from fairseq_ext.callbacks.muir.flags import MuirFlags, PoolShape, pool_shape, search_plan
from fairseq_ext.callbacks.muir.sequence import Sequence
from fairseq_ext.callbacks.muir.sharing import expand, log_pool, share_parameters
from fairseq_ext.callbacks.optimizers import loss_scale, master_copies, moments, unscale_moments
from fairseq_ext.formats.description import Description
from fairseq_ext.methods.muir import Pool
from fairseq_ext.methods.muir.sequence import KeptPart
from fairseq_ext.text.languages import Pair


@register_callback("muir")
class MuirSearch(Callback):
    """Every worker holds the same search, and takes the same decisions."""

    flags: MuirFlags = MuirFlags()
    order = 40
    needs_whole_weights = "--muir"
    _kept_part: KeptPart | None = None
    _sample_size = 0.0
    _loss_scale: Tensor | float = 1.0

    @classmethod
    def shape_model(cls, model: BaseFairseqModel, description: Description) -> None:
        if description.muir is not None:
            share_parameters(model, cast(PoolShape, description.muir))

    @classmethod
    def make_plain(
        cls, model: BaseFairseqModel, description: Description, pair: Pair | None
    ) -> None:
        expand(model, pair)
        description.muir = description.muir_schedule = None

    def is_on(self) -> bool:
        """A checkpoint with a pool turns it on too, so that the missing --muir is named."""
        origin = self.training.origin
        return self.flags.muir or bool(origin and origin.description and origin.description.muir)

    @cached_property
    def sequence(self) -> Sequence | None:
        origin = self.training.origin
        if self.flags.muir_keep_earlier and origin and origin.description:
            return Sequence(self.training, origin) if origin.description.muir else None
        return None

    def conflicts(self) -> Iterator[str]:
        if self.flags.muir:
            yield from checks.run_conflicts(self.flags, self.training)
            yield from checks.model_conflicts(self.flags, self.training)
        yield from checks.origin_conflicts(self.flags, self.training)
        if self.sequence is not None:
            yield from self.sequence.conflicts()

    def describe(self, description: Description) -> None:
        self.description = description
        stages = {"stages": self.sequence.describe()} if self.sequence else {}
        description.muir = {**pool_shape(self.flags, self.training, description.pairs), **stages}

    def on_model(self, model: BaseFairseqModel) -> None:
        self.pool: Pool = model.muir
        self.search = self.pool.search
        self._kept = self.sequence.on_model(model) if self.sequence else 0
        self._plan(self.training.settings.max_update)
        log_pool(model, self.pool)

    def restore(self, weights: dict[str, Tensor], origin: Origin) -> None:
        if self.sequence is not None:
            self.sequence.restore(weights)

    def on_length(self, updates: int) -> None:
        self._plan(updates)

    def _plan(self, updates: int) -> None:
        resumed = self.training.resumed
        stored = resumed.description.muir_schedule if resumed and resumed.description else None
        context, seed = self.pool.sharing.context, self.training.settings.seed
        plan = search_plan(self.flags, context, updates, seed, stored)
        self.search.plan = replace(plan, kept=self._kept)
        self.description.muir_schedule = {
            name: getattr(plan, name) for name in ("warmup", "generation", "stop")
        }

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        if self.training.resumed and self.training.resumed.has_scaled_moments:
            unscale_moments(optimizer, self.pool.scaled_modules, self.pool.lr_scale)
        if self.search.updates != update:  # fine-tuning starts its own count, from a whole model
            self.search.commit()
            self.search.updates.fill_(update)
            self.pool.forget()
        self._update = update
        if self.sequence is not None:
            self._kept_part = KeptPart(self.pool)

    def after_batch(self, optimizer: FairseqOptimizer, sample_size: float) -> None:
        self._sample_size += sample_size
        self._loss_scale = loss_scale(optimizer)

    def on_overflow(self) -> None:
        self.search.gradient, self._sample_size = None, 0.0

    def on_out_of_memory(self) -> None:
        self.on_overflow()
        self.pool.forget()  # its weights hold a part of the failed batch's graph

    @contextmanager
    def around_update(self, optimizer: FairseqOptimizer, update: int) -> Iterator[None]:
        """Rescale the contexts' step, under any optimiser, and put back what is to be kept."""
        modules, contexts = self.pool.scaled_modules, self.pool.contexts
        scale, masters = self.flags.muir_context_lr_scale, master_copies(optimizer)
        if contexts is None:
            yield
            return
        widest = masters.get(id(contexts), contexts)
        before = None if scale == 1 else widest.detach().clone()
        yield
        if before is not None:
            with torch.no_grad():
                contexts.copy_(widest.copy_(before.lerp_(widest, scale)))
        if self._kept_part is not None:
            self._kept_part.put_back(modules, contexts)
            if masters:
                self._kept_part.put_back(masters[id(modules)], widest)

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        self._update = update
        if self.search.under_way:
            self._average_gradient()
        self._sample_size = 0.0
        slots, values = self.pool.step()
        if len(slots):
            modules = self.pool.scaled_modules
            if (master := master_copies(optimizer).get(id(modules))) is not None:
                master[slots] = values
            for moment in moments(optimizer, modules):
                moment.index_fill_(0, slots, 0)
        log_lazily("muir_modules", self.pool.modules_in_use, priority=40)
        log_lazily("muir_parameters", self.pool.parameters_in_use, priority=41)

    def is_settled(self) -> bool:
        return self.pool.contexts is None or self._update >= self.search.plan.stop

    def record(self) -> dict[str, Any]:
        sizes = {"modules": self.pool.modules_in_use(), "parameters": self.pool.parameters_in_use()}
        return {"muir": sizes}

    def _average_gradient(self) -> None:
        """The logits are no parameters, so fairseq does not do this for them."""
        logits, gradient = self.search.logits, self.search.gradient
        gradient = torch.zeros_like(logits) if gradient is None else gradient
        sums = torch.cat([gradient.flatten(), logits.new_full((1,), self._sample_size)])
        if self.training.settings.workers > 1:
            distributed.all_reduce(sums, distributed.get_data_parallel_group())
        self.search.gradient = sums[:-1].view_as(logits) / (sums[-1] * self._loss_scale)
