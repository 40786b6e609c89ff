"""Importing this module registers every task, architecture, criterion and callback with fairseq."""

import logging
import sys
import traceback
from pathlib import Path
from types import TracebackType

import fairseq_ext.callbacks.builtin
import fairseq_ext.criterions.awd_lstm
import fairseq_ext.criterions.distillation
import fairseq_ext.criterions.latent_depth
import fairseq_ext.criterions.multitask
import fairseq_ext.models.presets
import fairseq_ext.tasks.example
import fairseq_ext.tasks.language_modeling
import fairseq_ext.tasks.multitask
import fairseq_ext.tasks.stream_lm
import fairseq_ext.tasks.translation  # noqa: F401
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.errors import UserError, user_error_behind
from fairseq_ext.training import command, trainer
from fairseq_ext_repairs import extension_points

extension_points.on_training_parser(command.default_architecture, command.add_callback_flags)
extension_points.add_overrides(command.callback_overrides)
extension_points.around_new_trainer(trainer.follow_run)
logging.getLogger("fairseq_cli.train").addFilter(command.is_worth_reading)

_report_crash = sys.excepthook


def _bad_checkpoint(trace: TracebackType | None) -> UserError | None:
    """Say what is wrong with the file, if fairseq failed while it read one."""
    for frame, _ in traceback.walk_tb(trace):
        if frame.f_code.co_name == "load_checkpoint_to_cpu":
            try:
                Checkpoint(Path(frame.f_locals["path"]))
            except UserError as mistake:
                return mistake
    return None


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    mistake = user_error_behind(error) or _bad_checkpoint(trace)
    if mistake is None:
        _report_crash(kind, error, trace)
    else:
        print(f"error: {mistake}", file=sys.stderr)


# Only in fairseq's own commands: a user's program wants its traceback.
if any(name.startswith("fairseq_cli") for name in sys.modules):
    sys.excepthook = _report
