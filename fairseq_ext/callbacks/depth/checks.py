"""Flags of latent depth that cannot work together. Each function yields the reasons."""

from argparse import Namespace
from collections.abc import Iterator

from fairseq.criterions import CRITERION_REGISTRY

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.depth.flags import GateFlags, RegulariserConfig
from fairseq_ext.callbacks.depth.regularisers import RegularisesGates
from fairseq_ext.formats.description import EXAMPLE_TASK
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.flags import broken_rules, flag, read_flags

STOCK_CRITERIA = ("cross_entropy", "label_smoothed_cross_entropy")
"""The task of fairseq's example adds the regularisers to these itself, from its own flags."""


def gate_conflicts(args: Namespace) -> Iterator[str]:
    gates, given = read_flags(GateFlags, args), vars(args)
    if not gates.gated_stacks():
        for name in ("target_layers", "target_share", "soft_select", *Schedule._fields):
            if given[name]:
                yield f"{flag(name)} needs --decoder-latent-layer or --encoder-latent-layer"
    if gates.soft_select and gates.commit_update is not None:
        yield "--soft-select never fixes a mask, so drop it or --commit-update"
    for stack in gates.gated_stacks():
        layers, switch = given[f"{stack}_layers"], f"--{stack}-latent-layer"
        depth = gates.target_depth(stack, layers)
        if depth is not None and not 1 <= depth <= layers:
            name = "target_layers" if gates.own_target(stack) is None else f"{stack}_target_layers"
            yield f"{flag(name)} {depth} must be from 1 to --{stack}-layers, {layers}"
        for name in (f"{stack}_layerdrop", f"{stack}_layers_to_keep"):
            if given[name]:
                yield f"{flag(name)} and {switch} both choose layers"
        if args.residual == "dlcl":
            yield f"--residual dlcl feeds each layer to all later ones, so {switch} cannot skip"


def criterion_conflicts(training: Training) -> Iterator[str]:
    name = training.settings.criterion
    if issubclass(CRITERION_REGISTRY.get(name, object), RegularisesGates):
        yield from regulariser_conflicts(read_flags(RegulariserConfig, training.criterion_flags))
    elif training.settings.task == EXAMPLE_TASK and name in STOCK_CRITERIA:
        yield from regulariser_conflicts(read_flags(RegulariserConfig, training.task_flags))
    else:
        yield (
            f"--criterion {name} would train the gates without their regularisers: "
            "use --criterion latent_depth_cross_entropy"
        )


def regulariser_conflicts(flags: RegulariserConfig) -> Iterator[str]:
    yield from broken_rules(flags)
    if flags.prior in ("uniform", "agged_posterior"):
        for name, value in (("--prior-a", flags.prior_a), ("--prior-b", flags.prior_b)):
            if value != 1:
                yield f"{name} needs --prior beta"


def schedule_conflicts(schedule: Schedule) -> Iterator[str]:
    if schedule.commit_update < schedule.soft_update:
        yield (
            f"the gates would commit at update {schedule.commit_update}, before --soft-update "
            f"{schedule.soft_update} ends: raise --commit-update or --max-update"
        )
