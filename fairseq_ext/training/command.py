"""Gives ``fairseq-train`` the callbacks' flags under any task, and a log that one can read."""

import logging
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Mapping

from fairseq.dataclass.utils import gen_parser_from_dataclass
from omegaconf import DictConfig
from torch import nn

from fairseq_ext.callbacks.base import CALLBACKS
from fairseq_ext.models.presets import INHERITED
from fairseq_ext.training.runner import SECTION


def default_architecture(parser: ArgumentParser, arguments: list[str] | None) -> None:
    """Under our tasks, ``--finetune-from-model`` needs no ``--arch``."""
    early = ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--task", default="")
    early.add_argument("--finetune-from-model")
    given, _ = early.parse_known_args(arguments)
    if given.finetune_from_model and given.task.startswith("ext_"):
        parser.set_defaults(arch=INHERITED)


def add_callback_flags(parser: ArgumentParser) -> None:
    """They come last, so that a task or a model keeps any flag of the same name."""
    group = parser.add_argument_group("Callbacks of fairseq-ext")
    for kind in CALLBACKS.values():
        gen_parser_from_dataclass(group, kind.flags)
    for action in group._group_actions:
        action.dest, action.default = f"{SECTION}.{action.dest}", SUPPRESS


def callback_overrides(flags: Mapping[str, object]) -> list[str]:
    """Write the callbacks' flags that were given as Hydra's overrides."""
    ours = {key: value for key, value in flags.items() if key.startswith(f"{SECTION}.")}
    return [f"+{key}={_quoted(value)}" for key, value in ours.items()]


def _quoted(value: object) -> str:
    return "'" + value.replace("'", r"\'") + "'" if isinstance(value, str) else str(value)


def is_worth_reading(record: logging.LogRecord) -> bool:
    """The whole configuration and the whole model are printed only under ``LOGLEVEL=DEBUG``."""
    is_dump = isinstance(record.msg, DictConfig | nn.Module)
    return not is_dump or logging.getLogger(record.name).isEnabledFor(logging.DEBUG)
