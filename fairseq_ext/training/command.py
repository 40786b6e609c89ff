"""Gives ``fairseq-train`` the callbacks' flags under any task, and a log that one can read."""

import functools
import logging
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from fairseq import options
from fairseq.dataclass import utils as dataclass_utils
from omegaconf import DictConfig
from torch import nn

from fairseq_ext.callbacks.base import CALLBACKS
from fairseq_ext.models.presets import INHERITED
from fairseq_ext.training.runner import SECTION

Modify = Callable[[ArgumentParser], None]


def install() -> None:
    parse, overrides_of = options.parse_args_and_arch, dataclass_utils.override_module_args

    @functools.wraps(parse)
    def parse_with_callbacks(
        parser: ArgumentParser, *args: Any, modify_parser: Modify | None = None, **kwargs: Any
    ) -> Any:
        if len(args) < 4:  # else the caller has given its `modify_parser` by position
            kwargs["modify_parser"] = functools.partial(_modify, modify_parser)
        _default_architecture(parser, args[0] if args else kwargs.get("input_args"))
        return parse(parser, *args, **kwargs)

    @functools.wraps(overrides_of)
    def overrides_with_callbacks(args: Namespace) -> tuple[list[str], list[str]]:
        overrides, deletes = overrides_of(args)
        given = vars(args).items() if args is not None else ()
        ours = [f"+{key}={_quoted(value)}" for key, value in given if key.startswith(f"{SECTION}.")]
        return overrides + ours, deletes

    options.parse_args_and_arch = parse_with_callbacks
    dataclass_utils.override_module_args = overrides_with_callbacks
    logging.getLogger("fairseq_cli.train").addFilter(_is_worth_reading)


def _default_architecture(parser: ArgumentParser, arguments: list[str] | None) -> None:
    """Under our tasks, ``--finetune-from-model`` needs no ``--arch``."""
    if parser.get_default("max_update") is None:  # it is not fairseq-train's
        return
    early = ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--task", default="")
    early.add_argument("--finetune-from-model")
    given, _ = early.parse_known_args(arguments)
    if given.finetune_from_model and given.task.startswith("ext_"):
        parser.set_defaults(arch=INHERITED)


def _modify(theirs: Modify | None, parser: ArgumentParser) -> None:
    """Add our flags last, so that a task or a model keeps any flag of the same name."""
    if theirs is not None:
        theirs(parser)
    is_training = parser.get_default("max_update") is not None
    has_the_rest = any(
        group.title == "Model-specific configuration" for group in parser._action_groups
    )
    if not (is_training and has_the_rest):
        return
    group = parser.add_argument_group("Callbacks of fairseq-ext")
    for kind in CALLBACKS.values():
        dataclass_utils.gen_parser_from_dataclass(group, kind.flags)
    for action in group._group_actions:
        action.dest, action.default = f"{SECTION}.{action.dest}", SUPPRESS


def _quoted(value: object) -> str:
    """Write a value as Hydra's overrides take it."""
    return "'" + value.replace("'", r"\'") + "'" if isinstance(value, str) else str(value)


def _is_worth_reading(record: logging.LogRecord) -> bool:
    """The whole configuration and the whole model are printed only under ``LOGLEVEL=DEBUG``."""
    is_dump = isinstance(record.msg, DictConfig | nn.Module)
    return not is_dump or logging.getLogger(record.name).isEnabledFor(logging.DEBUG)
