"""Repairs to the saving and loading of checkpoints."""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_ext_repairs.hooks import Run

if TYPE_CHECKING:
    from fairseq.trainer import Trainer


def safe_globals(run: Run) -> None:
    """Let checkpoints load with ``weights_only`` on, so that one cannot run code.

    fairseq stores its flags as a Namespace and, under ``--eval-bleu``, numpy arrays.
    """
    import numpy
    import torch

    run()
    rebuilders: list[Any] = [numpy.zeros(1).__reduce__()[0], numpy.int64(0).__reduce__()[0]]
    number_types = [type(numpy.dtype(code)) for code in "?bhilqBHILQefd"]
    # numpy 1 and 2 keep the same functions under different names.
    renamed = [
        (rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}")
        for rebuild in rebuilders
        for core in ("core", "_core")
    ]
    torch.serialization.add_safe_globals(
        [argparse.Namespace, numpy.ndarray, numpy.dtype, *number_types, *renamed]
    )


def atomic_copy(run: Run) -> None:
    """``checkpoint_last.pt`` is a copy, which a kill would cut off: copy, then rename."""
    manager = run().PathManager
    copy = manager.copy

    @functools.wraps(copy)
    def copy_then_rename(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        if not (overwrite and manager.supports_rename(str(dst_path))):
            return copy(src_path, dst_path, overwrite)
        partial = Path(f"{dst_path}.tmp")
        try:
            copied = copy(src_path, str(partial), overwrite)
            if copied:
                partial.replace(dst_path)
        finally:
            partial.unlink(missing_ok=True)
        return copied

    manager.copy = staticmethod(copy_then_rename)


def load_on_every_rank(run: Run) -> None:
    """Broadcasting a checkpoint to other workers unpickles a config, which torch refuses."""
    trainer = run().Trainer
    load_checkpoint = trainer.load_checkpoint

    @functools.wraps(load_checkpoint)
    def load_locally(self: "Trainer", *args: object, **kwargs: object) -> object:
        if self.data_parallel_world_size > 1:
            self.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
        return load_checkpoint(self, *args, **kwargs)

    trainer.load_checkpoint = load_locally
