"""Repairs that let the official fairseq 0.12.2 run on a current Python and torch.

fairseq fails before it reads ``--user-dir``, so ``fairseq_ext_repairs.pth`` calls `install` when
Python starts. Nothing more happens until fairseq, or a library that it pins, is imported.

Every patch to fairseq is in this package: `extension_points` has those that the plugin asks for.
"""

import os
from importlib import import_module

from fairseq_ext_repairs.hooks import Run, watch

SWITCH = "FAIRSEQ_EXT_NO_REPAIRS"

# (module whose import is wrapped, file of this package, repair)
# None waits for hydra itself: pytest imports it as a plugin, through a hook that precedes ours.
REPAIRS = (
    ("antlr4", "python", "typing_io"),
    ("omegaconf", "python", "hashable_defaults"),
    ("fairseq", "python", "find_module"),
    ("fairseq", "libraries", "jit_script"),
    ("fairseq.data.data_utils", "libraries", "numpy_int"),
    ("fairseq.data.data_utils", "threads", "numpy_seed_lock"),
    ("fairseq.data.token_block_dataset", "libraries", "numpy_compat"),
    ("fairseq.data.language_pair_dataset", "libraries", "numpy_compat"),
    ("fairseq.modules.transformer_layer", "libraries", "encoder_fast_path"),
    ("fairseq.checkpoint_utils", "checkpoints", "safe_globals"),
    ("fairseq.file_io", "checkpoints", "atomic_copy"),
    ("fairseq.trainer", "checkpoints", "load_on_every_rank"),
    ("fairseq.options", "devices", "bf16_without_tpu"),
    ("fairseq.optim.fp16_optimizer", "devices", "fp16_masters_on_cpu"),
    ("fairseq.trainer", "devices", "fp16_overflow_on_cpu"),
    ("fairseq.optim.amp_optimizer", "libraries", "amp_unscaling_once"),
    ("fairseq.models.distributed_fairseq_model", "devices", "ddp_on_cpu"),
    ("fairseq.utils", "devices", "clipping_on_cpu"),
    ("fairseq.distributed.utils", "devices", "one_worker_on_cpu"),
    ("fairseq.options", "devices", "local_rank"),
    ("fairseq.utils", "commands", "user_dir_by_import"),
    ("fairseq.utils", "commands", "replace_unk_alone"),
    ("fairseq", "commands", "hydra_errors"),
    ("fairseq.dataclass.initialize", "commands", "hydra_flag_models"),
    ("fairseq_cli.train", "commands", "fresh_run_state"),
    ("omegaconf", "starting", "quick_config_copies"),
    ("fairseq.tasks.text_to_speech", "starting", "tensorboardx_advice"),
)

_installed = False


def install() -> None:
    """Arm every repair, except those that the switch names: ``1`` for all, or ``name,name``."""
    global _installed
    switched_off = os.environ.get(SWITCH, "").split(",")
    if _installed or switched_off == ["1"]:
        return
    _installed = True
    for module, file, repair in REPAIRS:
        if repair not in switched_off:
            _arm(module, file, repair)


def _arm(module: str, file: str, repair: str) -> None:
    def apply(run: Run) -> None:
        getattr(import_module(f"{__name__}.{file}"), repair)(run)

    watch(module, apply)
