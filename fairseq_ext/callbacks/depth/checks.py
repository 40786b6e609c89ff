"""Flags of latent depth that cannot work together. Each function yields the reasons."""

from collections.abc import Iterator, Mapping

from fairseq.criterions import CRITERION_REGISTRY

from fairseq_ext.callbacks.blueprint import Blueprint, StackShape
from fairseq_ext.callbacks.context import Origin, Training
from fairseq_ext.callbacks.depth.flags import GateFlags, RegulariserConfig
from fairseq_ext.callbacks.depth.regularisers import RegularisesGates
from fairseq_ext.formats.description import EXAMPLE_TASK
from fairseq_ext.methods.depth.gate_types import GATE_TYPES
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.config import MethodConfig
from fairseq_ext.models.flags import broken_rules, flag, read_flags

STOCK_CRITERIA = ("cross_entropy", "label_smoothed_cross_entropy")
"""The task of fairseq's example adds the regularisers to these itself, from its own flags."""
_OF_GATES = ("target_layers", "target_share", "soft_select", "gate_start", "gates_only")
_NEEDS_GATES = "needs --decoder-latent-layer or --encoder-latent-layer"


def gate_conflicts(blueprint: Blueprint) -> Iterator[str]:
    gates = blueprint.read(GateFlags)
    stacks = {name: blueprint.stack(name) for name in gates.gated_stacks()}
    if not stacks:
        for name in (*_OF_GATES, *Schedule._fields):
            if getattr(gates, name):
                yield f"{flag(name)} {_NEEDS_GATES}"
        for name in _changed(gates, "gate_type", "gate_objective"):
            yield f"{flag(name)} {_NEEDS_GATES}"
    if gates.gate_type not in GATE_TYPES:
        yield f"the gate {gates.gate_type} is another package's, and needs it as --user-dir"
    if gates.ranking != "learned" and _changed(gates, "gate_type"):
        yield f"--ranking {gates.ranking} draws no gates, so drop it or --gate-type"
    if gates.is_published:
        for name in (
            _changed(gates, "train_depths", "gates_from") + ["gate_start"] * gates.starts_open
        ):
            yield f"--gate-objective published knows no {flag(name)}, so drop either"
    if gates.soft_select and gates.commit_update is not None:
        yield "--soft-select never fixes a mask, so drop it or --commit-update"
    if gates.soft_select and gates.starts_open:
        yield f"--soft-select keeps the gates soft, so drop it or --gate-start {gates.gate_start}"
    is_post_norm = any(not shape.normalize_before for shape in stacks.values())
    if gates.soft_select and is_post_norm and gates.post_norm_gate == "layer":
        yield "--soft-select needs --post-norm-gate branch, or its gates could not be exported"
    if gates.train_depths is not None:
        yield from _nesting_conflicts(gates, stacks)
    if gates.gates_from != "table":
        yield from _source_conflicts(gates)
    for stack, shape in stacks.items():
        layers, switch = shape.layers, f"--{stack}-latent-layer"
        depth = gates.target_depth(stack, layers)
        if depth is not None and not 1 <= depth <= layers:
            name = "target_layers" if gates.own_target(stack) is None else f"{stack}_target_layers"
            yield f"{flag(name)} {depth} must be from 1 to --{stack}-layers, {layers}"
        for name in ("layerdrop", "layers_to_keep"):
            if getattr(shape, name):
                yield f"{flag(f'{stack}_{name}')} and {switch} both choose layers"
        if blueprint.read(MethodConfig).residual == "dlcl":
            yield f"--residual dlcl feeds each layer to all later ones, so {switch} cannot skip"


def _changed(flags: GateFlags | RegulariserConfig, *names: str) -> list[str]:
    return [name for name in names if getattr(flags, name) != getattr(type(flags), name)]


def _source_conflicts(gates: GateFlags) -> Iterator[str]:
    source = f"--gates-from {gates.gates_from}"
    if gates.soft_select:
        yield f"--soft-select needs --gates-from table, not {gates.gates_from}"
    if gates.gates_from == "language":
        if not gates.gated_stacks():
            yield f"{source} {_NEEDS_GATES}"
        if gates.gates_by != "pair":
            yield f"{source} uses both languages, so drop it or --gates-by {gates.gates_by}"
    if gates.gates_from == "input":
        if not gates.decoder_latent_layer:
            yield f"{source} chooses the decoder's layers, so it needs --decoder-latent-layer"
        if gates.train_depths is not None:
            yield f"{source} trains one mean depth: give --target-layers, not --train-depths"


def _nesting_conflicts(gates: GateFlags, stacks: Mapping[str, StackShape]) -> Iterator[str]:
    if gates.soft_select:
        yield "--soft-select skips no layer, so it cannot train the depths of --train-depths"
    if gates.gate_init:
        yield "--gate-init means nothing under --train-depths, where only the logits' order counts"
    if gates.encoder_train_depths is not None and len(stacks) < 2:
        yield "--encoder-train-depths needs --encoder-latent-layer and --decoder-latent-layer"
    counts = []
    for stack, shape in stacks.items():
        name = _list_of(gates, stack)
        try:
            counts.append(gates.nested_depths(stack, shape.layers))
        except ValueError:
            yield f"{flag(name)} takes a list such as 1,2,4, not '{getattr(gates, name)}'"
            return
        if min(counts[-1]) < 1 or max(counts[-1]) > shape.layers:
            yield f"each of {flag(name)} must be from 1 to --{stack}-layers, {shape.layers}"
    if len(counts[0]) != len(counts[-1]) or counts[0] != sorted(counts[0]):
        yield "--encoder-train-depths needs a depth for each of --train-depths, and must grow too"


def _list_of(gates: GateFlags, stack: str) -> str:
    """Name the flag that lists a stack's depths."""
    has_own = stack == "encoder" and gates.encoder_train_depths is not None
    return "encoder_train_depths" if has_own else "train_depths"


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


def untrained_targets(gates: GateFlags, blueprint: Blueprint) -> Iterator[str]:
    """Only training is refused: a trained model may be set to any depth, with a warning."""
    for stack in gates.gated_stacks() if gates.train_depths else ():
        target, name = (
            gates.target_depth(stack, blueprint.stack(stack).layers),
            _list_of(gates, stack),
        )
        if target is not None and str(target) not in str(getattr(gates, name)).split(","):
            yield f"the {stack} is to keep {target} layers, so add {target} to {flag(name)}"


def criterion_conflicts(training: Training) -> Iterator[str]:
    name = training.settings.criterion
    if issubclass(CRITERION_REGISTRY.get(name, object), RegularisesGates):
        flags = read_flags(RegulariserConfig, training.criterion_flags)
    elif training.settings.task == EXAMPLE_TASK and name in STOCK_CRITERIA:
        flags = read_flags(RegulariserConfig, training.task_flags)
    else:
        yield (
            f"--criterion {name} would train the gates without their regularisers: "
            "use --criterion latent_depth_cross_entropy"
        )
        return
    yield from regulariser_conflicts(flags)
    if (gates := training.blueprint.read(GateFlags)).is_published:
        yield from _published_conflicts(gates, flags)


def _published_conflicts(gates: GateFlags, flags: RegulariserConfig) -> Iterator[str]:
    """The released code would take these flags, or some like them, and do nothing with them."""
    objective = "--gate-objective published"
    for name in _changed(flags, "depth_weight", "entropy_weight"):
        yield f"{objective} has no term for {flag(name)}, so drop either"
    if flags.prior not in ("uniform", "agged_posterior"):
        yield f"{objective} takes --prior uniform or agged_posterior, not {flags.prior}"
    has_target = any(gates.target_depth(stack, layers=1) for stack in gates.gated_stacks())
    if has_target != (flags.share_weight > 0):
        yield f"under {objective}, --target-layers and --share-weight act only together: give both"


def regulariser_conflicts(flags: RegulariserConfig) -> Iterator[str]:
    yield from broken_rules(flags)
    if flags.prior in ("uniform", "agged_posterior"):
        for name, value in (("--prior-a", flags.prior_a), ("--prior-b", flags.prior_b)):
            if value != 1:
                yield f"{name} needs --prior beta"


def schedule_conflicts(schedule: Schedule, gates: GateFlags) -> Iterator[str]:
    start = schedule.soft_update + schedule.anneal_updates + 1
    if gates.is_published and schedule.soft_update <= schedule.commit_update <= start:
        yield (
            f"--gate-objective published pulls towards the target depth only from update {start}, "
            "so --commit-update must come later"
        )
    if schedule.commit_update < schedule.soft_update:
        yield (
            f"the gates would commit at update {schedule.commit_update}, before --soft-update "
            f"{schedule.soft_update} ends: raise --commit-update or --max-update"
        )
