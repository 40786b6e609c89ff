"""Flags of latent depth that cannot work together. Each function yields the reasons."""

from argparse import Namespace
from collections.abc import Iterator

from fairseq.criterions import CRITERION_REGISTRY

from fairseq_ext.callbacks.context import Origin, Training
from fairseq_ext.callbacks.depth.flags import GateFlags, RegulariserConfig, parse_depths
from fairseq_ext.callbacks.depth.regularisers import RegularisesGates
from fairseq_ext.formats.description import EXAMPLE_TASK
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.flags import Section, broken_rules, flag, read_flags, values_of

STOCK_CRITERIA = ("cross_entropy", "label_smoothed_cross_entropy")
"""The task of fairseq's example adds the regularisers to these itself, from its own flags."""
_OF_GATES = ("target_layers", "target_share", "soft_select", "gate_start", "gates_only")


def gate_conflicts(args: Namespace) -> Iterator[str]:
    gates, given = read_flags(GateFlags, args), vars(args)
    if not gates.gated_stacks():
        for name in (*_OF_GATES, *Schedule._fields):
            if given[name]:
                yield f"{flag(name)} needs --decoder-latent-layer or --encoder-latent-layer"
    if gates.soft_select and gates.commit_update is not None:
        yield "--soft-select never fixes a mask, so drop it or --commit-update"
    if gates.soft_select and gates.starts_open:
        yield f"--soft-select keeps the gates soft, so drop it or --gate-start {gates.gate_start}"
    is_post_norm = any(not given[f"{stack}_normalize_before"] for stack in gates.gated_stacks())
    if gates.soft_select and is_post_norm and gates.post_norm_gate == "layer":
        yield "--soft-select needs --post-norm-gate branch, or its gates could not be exported"
    if gates.train_depths is not None:
        yield from _nesting_conflicts(gates, args)
    if gates.gates_from != "table":
        yield from _source_conflicts(gates)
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


def _source_conflicts(gates: GateFlags) -> Iterator[str]:
    source = f"--gates-from {gates.gates_from}"
    if gates.soft_select:
        yield f"--soft-select needs --gates-from table, not {gates.gates_from}"
    if gates.gates_from == "language":
        if not gates.gated_stacks():
            yield f"{source} needs --decoder-latent-layer or --encoder-latent-layer"
        if gates.gates_by != "pair":
            yield f"{source} uses both languages, so drop it or --gates-by {gates.gates_by}"
    if gates.gates_from == "input":
        if not gates.decoder_latent_layer:
            yield f"{source} chooses the decoder's layers, so it needs --decoder-latent-layer"
        if gates.train_depths is not None:
            yield f"{source} trains one mean depth: give --target-layers, not --train-depths"


def _nesting_conflicts(gates: GateFlags, args: Namespace) -> Iterator[str]:
    if gates.soft_select:
        yield "--soft-select skips no layer, so it cannot train the depths of --train-depths"
    if gates.gate_init:
        yield "--gate-init means nothing under --train-depths, where only the logits' order counts"
    for stack in gates.gated_stacks():
        layers = vars(args)[f"{stack}_layers"]
        try:
            depths = parse_depths(gates.train_depths, layers)
        except ValueError:
            yield f"--train-depths takes a list such as 1,2,4, not '{gates.train_depths}'"
            return
        if depths[0] < 1 or depths[-1] > layers:
            yield f"each of --train-depths must be from 1 to --{stack}-layers, {layers}"


def start_conflicts(gates: GateFlags, origin: Origin | None) -> Iterator[str]:
    """Only training is refused, since an export may lose the flags that these need."""
    if origin is None and (gates.starts_open or gates.gates_only):
        asked = "--gates-only" if gates.gates_only else f"--gate-start {gates.gate_start}"
        yield f"{asked} needs trained weights: give --finetune-from-model"
    if gates.gate_start == "greedy" and not gates.has_depths():
        yield "--gate-start greedy needs a depth: give --target-layers or --train-depths"
    if gates.ranking != "learned" and (gates.gate_start == "greedy" or gates.gates_only):
        asked = "--gates-only" if gates.gates_only else "--gate-start greedy"
        yield f"--ranking {gates.ranking} fixes the ranking, so drop it or {asked}"
    if gates.ranking_tokens is not None and gates.gate_start != "greedy":
        yield "--ranking-tokens needs --gate-start greedy"


def untrained_targets(gates: GateFlags, args: Section) -> Iterator[str]:
    """Only training is refused: a trained model may be set to any depth, with a warning."""
    for stack in gates.gated_stacks() if gates.train_depths else ():
        target = gates.target_depth(stack, values_of(args)[f"{stack}_layers"])
        if target is not None and str(target) not in str(gates.train_depths).split(","):
            yield f"the {stack} is to keep {target} layers, so add {target} to --train-depths"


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
