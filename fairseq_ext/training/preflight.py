"""Tries before the first update what would otherwise fail hours later, with nothing saved."""

import shutil
from collections.abc import Iterable, Iterator
from typing import Any

from fairseq import metrics, utils
from fairseq.trainer import Trainer

from fairseq_ext.errors import UserError, refuse

_COPIES_AT_A_SAVE = 2  # a checkpoint is written beside the one that it replaces
_BYTES = 4


def preflight(trainer: Trainer) -> None:
    """Nothing here moves a weight, and fairseq seeds each update afresh, so no result changes."""
    refuse("this run would fail later", [*_at_validation(trainer), *_at_a_save(trainer)])


def _at_validation(trainer: Trainer) -> Iterator[str]:
    if trainer.cfg.dataset.disable_validation or trainer.is_fsdp:
        return
    dummy_batch = trainer._dummy_batch
    trainer.begin_valid_epoch(1)
    for subset in trainer.cfg.dataset.valid_subset.split(","):
        try:
            yield from _try_validation(trainer, subset)
        except UserError as error:
            yield f"in the split '{subset}', {error}"
        except Exception as error:  # fairseq raises bare ones
            yield f"validation on '{subset}' fails: {error}{_advice(error)}"
    trainer.reset_dummy_batch(dummy_batch)


def _advice(error: Exception) -> str:
    return "; raise --max-tokens-valid" if "exceed max_tokens" in str(error) else ""


def _try_validation(trainer: Trainer, subset: str) -> Iterator[str]:
    """One sentence shows most keys. Only if the metric is not among them is the whole set tried."""
    metric = trainer.cfg.checkpoint.best_checkpoint_metric
    iterator = trainer.get_valid_iterator(subset)
    sentence = iterator.dataset[iterator.frozen_batches[-1][-1]]
    keys = _logged_keys(trainer, [iterator.collate_fn([sentence])])
    if metric not in keys:
        keys = _logged_keys(trainer, iterator.next_epoch_itr(False, set_dataset_epoch=False))
    if metric not in keys:
        yield f"--best-checkpoint-metric {metric} is not logged; validation has {', '.join(keys)}"


def _logged_keys(trainer: Trainer, samples: Iterable[dict[str, Any]]) -> list[str]:
    with metrics.aggregate(new_root=True) as meters, utils.set_torch_seed(0):
        for sample in samples:
            trainer.valid_step(sample)
    return [*meters.get_smoothed_values(), "num_updates"]


def _at_a_save(trainer: Trainer) -> Iterator[str]:
    flags = trainer.cfg.checkpoint
    if flags.no_save or not trainer.is_data_parallel_master or "://" in flags.save_dir:
        return
    copies = 1 if flags.no_save_optimizer_state else 3  # Adam keeps two moments
    size = _BYTES * copies * sum(each.numel() for each in trainer.get_model().parameters())
    if (free := shutil.disk_usage(flags.save_dir).free) < _COPIES_AT_A_SAVE * size:
        yield (
            f"{flags.save_dir} has {free / 1e6:,.0f} MB free, and saving needs twice a checkpoint "
            f"of about {size / 1e6:,.0f} MB: make room, or choose another --save-dir"
        )
