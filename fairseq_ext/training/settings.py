"""Reads fairseq's untyped configuration, once."""

from collections.abc import Iterator
from pathlib import Path

from fairseq.distributed.utils import is_master
from omegaconf import DictConfig

from fairseq_ext.callbacks.context import Settings
from fairseq_ext.models.flags import values_of


def read_settings(cfg: DictConfig) -> Settings:
    common, dataset, workers = cfg.common, cfg.dataset, cfg.distributed_training
    return Settings(
        task=values_of(cfg.task).get("_name", ""),
        criterion=values_of(cfg.criterion).get("_name", ""),
        optimizer=values_of(cfg.optimizer).get("_name", ""),
        lr=cfg.optimization.lr[0],
        seed=common.seed,
        log_interval=common.log_interval,
        tensorboard_logdir=common.tensorboard_logdir,
        save_dir=Path(cfg.checkpoint.save_dir),
        max_update=cfg.optimization.max_update,
        max_epoch=cfg.optimization.max_epoch,
        max_tokens=dataset.max_tokens,
        batch_size=dataset.batch_size,
        train_subset=dataset.train_subset,
        valid_subset=dataset.valid_subset,
        disable_validation=dataset.disable_validation,
        best_checkpoint_metric=cfg.checkpoint.best_checkpoint_metric,
        maximize_best_checkpoint_metric=cfg.checkpoint.maximize_best_checkpoint_metric,
        amp=common.amp,
        workers=workers.distributed_world_size,
        is_first_worker=is_master(workers),
    )


def splitting_back_ends(cfg: DictConfig) -> Iterator[str]:
    """Yield the given flags under which workers do not all hold the same, whole weights."""
    workers = cfg.distributed_training
    is_given = {
        f"--ddp-backend {workers.ddp_backend}": str(workers.ddp_backend)
        in ("fully_sharded", "slowmo"),
        "--use-bmuf": cfg.optimization.use_bmuf,
        "--zero-sharding": str(workers.zero_sharding) != "none",
        "--pipeline-model-parallel": workers.pipeline_model_parallel,
        "--model-parallel-size": cfg.common.model_parallel_size > 1,
        "--tpu": cfg.common.tpu,
    }
    return (name for name, given in is_given.items() if given)


def updates_in_epochs(cfg: DictConfig, batches: int) -> int:
    """Count the updates of ``--max-epoch`` epochs, each of so many `batches` for one worker."""
    sizes, epochs = list(cfg.optimization.update_freq), range(cfg.optimization.max_epoch)
    groups = (sizes[min(epoch, len(sizes) - 1)] for epoch in epochs)
    drops_rest = cfg.optimization.skip_remainder_batch
    return sum(batches // size if drops_rest else -(-batches // size) for size in groups)
