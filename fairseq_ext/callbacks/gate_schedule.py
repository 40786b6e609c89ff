"""Takes the gates through their phases."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.freezing import frozen
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.losses import entropy
from fairseq_ext.methods.depth.schedule import NEVER

logger = logging.getLogger(__name__)

_UNDECIDED = 0.5  # of the greatest entropy


class GateSchedule(Callback):
    def __init__(self, name: str, stack: Any, update_interval: int) -> None:
        self.stack = name
        self.gates: Gates = stack.gates
        self.branches = [
            [
                p
                for key, p in layer.named_parameters()
                if layer.normalize_before or "norm" not in key
            ]
            for layer in stack.layers
        ]
        """Of each layer, the parameters that it does not use when it is closed."""
        self.update_interval = update_interval

    def before_batch(self, update: int) -> None:
        self._commit_if_due(update)

    @contextmanager
    def around_update(self, optimizer: Any, update: int) -> Iterator[None]:
        learning = not self.gates.committed and (update + 1) % self.update_interval == 0
        resting: list[Tensor] = [] if learning else list(self.gates.parameters())
        if self.gates.committed:
            dead = self._settle_skipped_layers()
            resting += dead if hasattr(optimizer, "fp32_params") else []
        with frozen(optimizer, resting):
            yield

    def _settle_skipped_layers(self) -> list[Tensor]:
        """Some back ends give a skipped layer zeros for a gradient, and others none.

        So that all train alike, a layer that some pair keeps gets zeros, and a dead one none.
        Returns the dead parameters.
        """
        dead: list[Tensor] = []
        for kept, parameters in zip(self.gates.mask().any(0).tolist(), self.branches, strict=True):
            for parameter in parameters:
                if not kept:
                    parameter.grad = None
                    dead.append(parameter)
                elif parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
        return dead

    def after_update(self, optimizer: Any, update: int) -> None:
        # Here too, so that a validation and a checkpoint at this very update see the commit.
        self._commit_if_due(update)

    def is_shippable(self) -> bool:
        return bool(self.gates.committed) or self.gates.schedule.commit_update == NEVER

    def _commit_if_due(self, update: int) -> None:
        gates = self.gates
        if gates.committed or update < gates.schedule.commit_update:
            return
        gates.commit()
        undecided = entropy(gates.logits()).mean().item() / math.log(2)
        logger.info(
            "update %d: committed the %s's gates, at %.3f of their greatest entropy",
            update,
            self.stack,
            undecided,
        )
        if undecided > _UNDECIDED:
            logger.warning(
                "the gates had not separated; a later --commit-update, or a higher "
                "--entropy-weight or --gate-lr-scale, would let them"
            )
        for name, kept in zip(gates.names, gates.mask(), strict=True):
            layers = kept.nonzero()[:, 0].tolist()
            if layers:
                logger.info("%s keeps %s layers %s", name, self.stack, layers)
            else:
                logger.warning("%s keeps no %s layer; set --target-layers", name, self.stack)
