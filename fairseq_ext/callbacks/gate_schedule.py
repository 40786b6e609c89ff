"""Takes the gates through their phases."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.freezing import frozen
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.losses import entropy
from fairseq_ext.methods.depth.schedule import NEVER

logger = logging.getLogger(__name__)

_UNDECIDED = 0.5  # of the greatest entropy


class GateSchedule(Callback):
    def __init__(self, stack: str, gates: Gates, update_interval: int) -> None:
        self.stack = stack
        self.gates = gates
        self.update_interval = update_interval

    def before_batch(self, update: int) -> None:
        self._commit_if_due(update)

    @contextmanager
    def around_update(self, optimizer: Any, update: int) -> Iterator[None]:
        learning = not self.gates.committed and (update + 1) % self.update_interval == 0
        with frozen(optimizer, () if learning else self.gates.parameters()):
            yield
        # Here too, so that a validation and a checkpoint at this very update see the commit.
        self._commit_if_due(update + 1)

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
