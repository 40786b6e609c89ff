"""Which callbacks a run has."""

from pathlib import Path
from typing import Any

from fairseq.distributed.utils import is_master

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.divergence import DivergenceGuard
from fairseq_ext.callbacks.gate_schedule import GateSchedule
from fairseq_ext.callbacks.gradient_stats import GradientStats
from fairseq_ext.models.base import gates_of


def select_callbacks(task: Any, model: Any, run: Any) -> list[Callback]:
    """In the order in which their hooks run; around an update, the first is outermost."""
    save_dir, writes = Path(run.checkpoint.save_dir), is_master(run.distributed_training)
    callbacks: list[Callback] = []
    if task.cfg.log_gradient_stats and writes:
        # Before the guard, so that the update at which a run diverges is on record.
        board = _board(run, "gradients")
        callbacks.append(GradientStats(model, save_dir, run.common.log_interval, board))
    callbacks.append(DivergenceGuard(model, save_dir))
    for stack, gates in gates_of(model).items():
        callbacks.append(GateSchedule(stack, gates, model.args.gate_update_interval))
    return callbacks


def _board(run: Any, name: str) -> Any | None:
    from torch.utils.tensorboard import SummaryWriter

    folder = run.common.tensorboard_logdir
    return SummaryWriter(str(Path(folder, name))) if folder else None
