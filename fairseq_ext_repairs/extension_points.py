"""The places that fairseq lacks for a plugin to step in. Each function hooks one, when called.

They are no repairs, so the switch leaves them on. A plugin calls them once fairseq is imported.
"""

import functools
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping

from fairseq import options
from fairseq.dataclass import utils as dataclass_utils
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from omegaconf import DictConfig

Modify = Callable[[ArgumentParser], None]
OnBuilt = Callable[[Trainer], object]


def on_training_parser(
    prepare: Callable[[ArgumentParser, list[str] | None], None], add: Modify
) -> None:
    """Have `prepare` see the parser of ``fairseq-train`` and its arguments before any is read.

    `add` gets the parser last, when it has the flags of the task, the model and the criterion.
    """
    parse = options.parse_args_and_arch

    @functools.wraps(parse)
    def parse_with_hooks(
        parser: ArgumentParser,
        input_args: list[str] | None = None,
        parse_known: bool = False,
        suppress_defaults: bool = False,
        modify_parser: Modify | None = None,
    ) -> object:
        is_training = parser.get_default("max_update") is not None

        def modify(parser: ArgumentParser) -> None:
            """fairseq calls this twice: before and after it adds the model's flags."""
            if modify_parser is not None:
                modify_parser(parser)
            titles = (group.title for group in parser._action_groups)
            if is_training and "Model-specific configuration" in titles:
                add(parser)

        if is_training:
            prepare(parser, input_args)
        return parse(parser, input_args, parse_known, suppress_defaults, modify)

    options.parse_args_and_arch = parse_with_hooks


def add_overrides(overrides_of: Callable[[Mapping[str, object]], list[str]]) -> None:
    """Let parsed flags that fairseq does not know reach the configuration, as Hydra overrides."""
    stock = dataclass_utils.override_module_args

    @functools.wraps(stock)
    def with_more(args: Namespace | None) -> tuple[list[str], list[str]]:
        overrides, deletes = stock(args)
        return overrides + overrides_of({} if args is None else vars(args)), deletes

    dataclass_utils.override_module_args = with_more


def around_new_trainer(
    before: Callable[[DictConfig, FairseqTask, BaseFairseqModel], OnBuilt | None],
) -> None:
    """Call `before` as each trainer is about to be built, and give the trainer to its result."""
    build = Trainer.__init__

    @functools.wraps(build)
    def build_with_hook(
        trainer: Trainer,
        cfg: DictConfig,
        task: FairseqTask,
        model: BaseFairseqModel,
        *rest: object,
        **named: object,
    ) -> None:
        on_built = before(cfg, task, model)
        build(trainer, cfg, task, model, *rest, **named)
        if on_built is not None:
            on_built(trainer)

    Trainer.__init__ = build_with_hook
