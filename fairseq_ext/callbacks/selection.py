"""Which callbacks a run has."""

from pathlib import Path
from typing import Any

from fairseq.distributed.utils import is_master

from fairseq_ext.callbacks import freezing
from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.divergence import DivergenceGuard
from fairseq_ext.callbacks.gate_schedule import GateSchedule
from fairseq_ext.callbacks.gradient_stats import GradientStats
from fairseq_ext.callbacks.history import History
from fairseq_ext.callbacks.lca import LossChangeAllocation
from fairseq_ext.callbacks.muir import MuirSearch
from fairseq_ext.models.base import gates_of
from fairseq_ext.models.sharing import pool_of


def select_callbacks(task: Any, model: Any, run: Any) -> list[Callback]:
    """In the order in which their hooks run; around an update, the first is outermost."""
    cfg, workers = task.cfg, run.distributed_training
    save_dir, writes = Path(run.checkpoint.save_dir), is_master(workers)
    callbacks: list[Callback] = []
    if cfg.log_gradient_stats and writes:
        # Before the guard, so that the update at which a run diverges is on record.
        board = _board(run, "gradients")
        callbacks.append(GradientStats(model, save_dir, run.common.log_interval, board))
    callbacks.append(DivergenceGuard(model, save_dir))
    if cfg.freeze_embeddings:
        callbacks.append(freezing.Freezing(freezing.embedding_tables(model), 0))
    if cfg.freeze_params:
        parameters = freezing.matching(model, cfg.freeze_params)
        callbacks.append(freezing.Freezing(parameters, cfg.freeze_from_update))
    if (pool := pool_of(model)) is not None:
        callbacks.append(MuirSearch(pool, workers.distributed_world_size))
    if cfg.lca and writes:
        # After the search has moved, and before the gates commit.
        callbacks.append(LossChangeAllocation(task, model, run, _board(run, "lca")))
    for stack in gates_of(model):
        callbacks.append(
            GateSchedule(stack, getattr(model, stack), model.args.gate_update_interval)
        )
    if writes:
        callbacks.append(History(model, save_dir, run.common.log_interval))
    return callbacks


def _board(run: Any, name: str) -> Any | None:
    from torch.utils.tensorboard import SummaryWriter

    folder = run.common.tensorboard_logdir
    return SummaryWriter(str(Path(folder, name))) if folder else None
