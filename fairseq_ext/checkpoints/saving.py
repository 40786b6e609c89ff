"""Saves a model as a checkpoint."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from fairseq.criterions.cross_entropy import CrossEntropyCriterionConfig
from fairseq.dataclass.configs import FairseqConfig
from fairseq.tasks import TASK_DATACLASS_REGISTRY
from fairseq.tasks.translation import TranslationConfig
from omegaconf import OmegaConf

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import StateDict
from fairseq_ext.formats.description import TRANSLATION, UNNAMED, Description
from fairseq_ext.formats.folders import replacing_file
from fairseq_ext.models.flags import Section, values_of
from fairseq_ext.models.transformer import MODEL_NAME, flag_names

_FIRST_EPOCH: dict[str, object] = {"train_iterator": {"epoch": 1}}


def model_flags(flags: Section, arch: str) -> dict[str, object]:
    """Keep those of a run's flags that shape `arch`: no paths, and no optimiser."""
    names = flag_names(arch)
    return {name: v for name, v in values_of(flags).items() if name in names} | {"arch": arch}


def save_checkpoint(
    path: Path,
    description: Description,
    flags: Section,
    weights: StateDict,
    updates: int,
) -> None:
    """Save all that inference and fine-tuning need. A stock architecture gets the stock task."""
    args, cfg = Namespace(**values_of(flags)), OmegaConf.structured(FairseqConfig)
    args._name = args.arch
    cfg.criterion = CrossEntropyCriterionConfig(_name="cross_entropy")
    if description.task != TRANSLATION:
        cfg.common.user_dir = "fairseq_ext"
        block = args.max_source_positions - len(description.source_opening(UNNAMED))
        kind = TASK_DATACLASS_REGISTRY[description.task]
        cfg.task = kind(_name=description.task, tokens_per_sample=block)
    elif args.arch == MODEL_NAME:
        cfg.common.user_dir = "fairseq_ext"
        pairs = ",".join(map(str, description.pairs))
        cfg.task = TASK_DATACLASS_REGISTRY[TRANSLATION](_name=TRANSLATION, lang_pairs=pairs or None)
    else:
        source, target = description.pairs[0]
        cfg.task = TranslationConfig(_name="translation", source_lang=source, target_lang=target)
    sections: Any = OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)
    history = {"optimizer_name": "", "lr_scheduler_state": {}, "num_updates": updates}
    state = {
        "cfg": {**sections, "model": args},
        "model": weights,
        "task_state": description.to_state(),
        "optimizer_history": [history],
        "extra_state": _FIRST_EPOCH,
    }
    write_state(path, state)


def save_with_flags_of(
    source: Checkpoint,
    path: Path,
    description: Description,
    weights: StateDict,
    changed_flags: Mapping[str, object] | None = None,
) -> None:
    """Save a model of any task under the training flags of `source`, without its optimiser."""
    cfg = dict(source.state["cfg"])
    if changed_flags:
        cfg["model"] = Namespace(**{**source.flags("model"), **changed_flags})
    state = {
        "cfg": cfg,
        "optimizer_history": source.state["optimizer_history"],
        "model": weights,
        "task_state": description.to_state(),
        "extra_state": _FIRST_EPOCH,
    }
    write_state(path, state)


def write_state(path: Path, state: Mapping[str, object]) -> None:
    with replacing_file(path) as partial, partial.open("wb") as file:
        torch.save(state, file)
