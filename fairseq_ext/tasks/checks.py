"""Conflicts between the model's flags and the rest of a training command."""

import difflib
import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY

from fairseq_ext.callbacks.config import callback_conflicts
from fairseq_ext.criterions.config import distillation_conflicts, regulariser_conflicts
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.models.config import flag, gate_schedule, gated_stacks
from fairseq_ext.models.sharing import sharing_conflicts
from fairseq_ext.models.transformer import DeepTransformer

logger = logging.getLogger(__name__)

_NEED_WHOLE_WEIGHTS = ("lca", "muir", "freeze_embeddings", "freeze_params")
_OTHER_BACK_ENDS = ("fully_sharded", "slowmo")


def run_conflicts(args: Any, task: Any, run: Any) -> Iterator[str]:
    """`args` are the model's flags, and `run` is the whole configuration."""
    yield from _architecture_conflicts(args, task, run)
    yield from callback_conflicts(task.cfg, run)
    if task.cfg.muir:
        yield from sharing_conflicts(task.cfg, args)
    yield from _back_end_conflicts(args, task.cfg, run)
    if getattr(run.criterion, "_name", None) == "distillation_cross_entropy":
        yield from distillation_conflicts(run.criterion)
        if task.lone_stack is not None:
            yield "--criterion distillation_cross_entropy works only with translation"


def _back_end_conflicts(args: Any, cfg: Any, run: Any) -> Iterator[str]:
    """These methods need every worker to hold the same, whole weights and optimiser."""
    methods = [flag(name) for name in _NEED_WHOLE_WEIGHTS if cfg[name]]
    methods += ["gates"] if gated_stacks(args) else []
    workers = run.distributed_training
    back_ends = {
        f"--ddp-backend {workers.ddp_backend}": str(workers.ddp_backend) in _OTHER_BACK_ENDS,
        "--use-bmuf": run.optimization.use_bmuf,
        "--zero-sharding": str(workers.zero_sharding) != "none",
        "--pipeline-model-parallel": workers.pipeline_model_parallel,
        "--model-parallel-size": run.common.model_parallel_size > 1,
        "--tpu": run.common.tpu,
    }
    for name, is_on in back_ends.items():
        if is_on and methods:
            yield f"{name} cannot work with {' or '.join(methods)}: use pytorch_ddp or legacy_ddp"


def _architecture_conflicts(args: Any, task: Any, run: Any) -> Iterator[str]:
    if not isinstance(args, Namespace) or ARCH_MODEL_REGISTRY.get(args.arch) is not DeepTransformer:
        return
    if not hasattr(args, "task"):  # it came from Hydra, where no parser has checked the names
        yield from _misspelt_keys(args)
        for name in ("max_source_positions", "max_target_positions"):
            vars(args).setdefault(name, getattr(task.cfg, name, None))
    ARCH_CONFIG_REGISTRY[args.arch](args)
    DeepTransformer.adapt_to_task(args, task)
    yield from DeepTransformer.conflicts(args, task)
    if gated_stacks(args):
        yield from task.gate_conflicts(args, run)


def _misspelt_keys(args: Namespace) -> Iterator[str]:
    parser = ArgumentParser()
    DeepTransformer.add_args(parser)
    known = [*vars(parser.parse_args([])), "_name", "arch"]
    for key in vars(args):
        if key not in known:
            hint = "".join(f"; did you mean {k}?" for k in difflib.get_close_matches(key, known, 1))
            yield f"model.{key} is not an option{hint}"


def criterion_conflicts(run: Any) -> Iterator[str]:
    name = getattr(run.criterion, "_name", None)
    if issubclass(CRITERION_REGISTRY.get(name, object), LatentDepthCriterion):
        yield from regulariser_conflicts(run.criterion)
    else:
        yield (
            f"--criterion {name} would train the gates without their regularisers: "
            "use --criterion latent_depth_cross_entropy"
        )


def schedule_conflicts(args: Namespace, run: Any) -> Iterator[str]:
    max_update = run.optimization.max_update
    schedule = gate_schedule(args, Schedule.for_run(max_update))
    if not max_update and args.commit_update is None and not args.soft_select:
        yield "the gates' phases are fractions of --max-update: set it, or set --commit-update"
    elif schedule.commit_update < schedule.soft_update:
        yield (
            f"the gates would commit at update {schedule.commit_update}, before --soft-update "
            f"{schedule.soft_update} ends: raise --commit-update or --max-update"
        )
    elif 0 < max_update < schedule.commit_update < NEVER:
        logger.warning("--max-update comes before --commit-update: no checkpoint will rank as best")
