"""Lets the workers of a run share each probe: all hold the same weights, and each takes a part."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps

from fairseq.distributed import utils as distributed
from fairseq.tasks import FairseqTask
from torch import Tensor


@dataclass(frozen=True)
class Workers:
    count: int = 1
    rank: int = 0

    @classmethod
    def of_this_run(cls) -> "Workers":
        return cls(distributed.get_global_world_size(), distributed.get_global_rank())

    @property
    def share(self) -> slice:
        """This worker takes these of a probe's sentences."""
        return slice(self.rank, None, self.count)

    def add_up(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over the workers, in place. All of them must call this together."""
        if self.count > 1:
            distributed.all_reduce(tensor, distributed.get_global_group())
        return tensor


def before_each_save(task: FairseqTask, action: Callable[[], None]) -> None:
    """Have every worker do `action` when a checkpoint is due, though only the first writes it."""
    _announce_saves()
    vars(task)["before_each_save"] = action


@cache
def _announce_saves() -> None:
    from fairseq.trainer import Trainer

    consolidate = Trainer.consolidate_optimizer  # the one step of a save that all workers take

    @wraps(consolidate)
    def announce_and_consolidate(trainer: Trainer) -> None:
        action = getattr(trainer.task, "before_each_save", None)
        # A worker that crashes saves alone, and would wait for the others for ever.
        if action is not None and sys.exc_info()[1] is None:
            action()
        consolidate(trainer)

    Trainer.consolidate_optimizer = announce_and_consolidate
