"""What a run's gates do where no flag says. A checkpoint stores the outcome, not the defaults."""

from argparse import Namespace

from fairseq_ext.callbacks.context import Origin
from fairseq_ext.callbacks.depth.flags import RELEASED, GateFlags
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.models.flags import read_flags

_OPEN_AND_FAST = {"gate_init": 4.0, "gate_lr_scale": 100.0}
_UPDATES_TO_DECIDE = 250
_LOGIT_STEP = 0.1  # at the peak rate, where gates start open
_SCALES = 20.0, 5000.0  # beyond this, a stored logit would be too small for fp16


def keep_stored_flags(args: Namespace, origin: Origin) -> None:
    """A resumed run keeps the values that it began with, whatever the defaults are now."""
    stored = vars(read_flags(GateFlags, origin.model_flags))
    _fill_in(args, {name: stored[name] for name in (*RELEASED, "gate_start")})


def choose_start(args: Namespace, origin: Origin | None) -> None:
    """Gates start open on weights that were trained without any."""
    flags = read_flags(GateFlags, args)
    if origin is None or origin.resuming or flags.soft_select or not flags.gated_stacks():
        return
    if not read_flags(GateFlags, origin.model_flags).gated_stacks():
        can_rank = flags.has_depths() and flags.ranking == "learned"
        _fill_in(args, {"gate_start": "greedy" if can_rank else "open"})


def settle_open_start(args: Namespace, rate: float) -> None:
    """Fine-tuning has rates so low that the usual --gate-lr-scale would leave the logits still."""
    least, most = _SCALES
    scale = round(min(max(_LOGIT_STEP / rate, least), most)) if rate > 0 else least
    _fill_in(args, {"gate_lr_scale": float(scale)})
    if args.gate_start == "greedy":
        _fill_in(args, {"gate_init": 0.0})


def settle_flags(args: Namespace, origin: Origin | None, is_example: bool) -> None:
    """Fill in the flags of a new run whose defaults depend on that run."""
    flags = read_flags(GateFlags, args)
    if flags.gated_stacks() and not (origin is not None and origin.resuming):
        stored = read_flags(GateFlags, origin and origin.model_flags)
        _fill_in(args, RELEASED if is_example else _for_a_new_run(flags, stored))


def _fill_in(args: Namespace, chosen: dict[str, object]) -> None:
    vars(args).update({name: value for name, value in chosen.items() if vars(args)[name] is None})


def _for_a_new_run(flags: GateFlags, stored: GateFlags) -> dict[str, object]:
    """`stored` are the flags of the checkpoint that is fine-tuned, whose gates keep their place."""
    chosen = RELEASED | (_OPEN_AND_FAST if _closes_to_a_target(flags) else {})
    if not flags.soft_select:  # soft gates can be exported only if they are on the branches
        inherited = stored.or_as_released().post_norm_gate
        chosen["post_norm_gate"] = inherited if stored.gated_stacks() else "layer"
    return chosen


def _closes_to_a_target(flags: GateFlags) -> bool:
    """Only a target depth closes gates that start open; without one they must start undecided."""
    return flags.has_depths() and not (flags.soft_select or flags.train_depths)


def plan_phases(flags: GateFlags, updates: int, is_example: bool) -> Schedule:
    """Return the phases for so many `updates`: those that flags set, and the rest to fit."""
    if flags.gates_only and not flags.soft_select:
        return _phases_of_gates_alone(flags, updates)
    if flags.starts_open and flags.has_depths():
        return _fine_tuning_phases(flags, updates)
    if flags.train_depths:
        return _nested_phases(flags, updates)
    if _closes_to_a_target(flags) and not is_example:
        return _early_phases(flags, updates)
    usual = Schedule.for_run(updates)
    # The commands of fairseq's example need no --max-update, and know no commit.
    if is_example and not 0 < usual.commit_update >= flags.phases(usual).soft_update:
        usual = usual._replace(commit_update=NEVER)
    return flags.phases(usual)


def _phases_of_gates_alone(flags: GateFlags, updates: int) -> Schedule:
    """Noise cannot harm frozen weights, and after the commit nothing would learn."""
    commit = updates if flags.commit_update is None else flags.commit_update
    if flags.train_depths:
        return flags.phases(Schedule(0, 0, commit))
    return flags.phases(Schedule(commit * 2 // 5, commit // 5, commit))


def _fine_tuning_phases(flags: GateFlags, updates: int) -> Schedule:
    """Trained weights need no time with all layers, beyond a first update that shows their loss."""
    commit = flags.commit_update
    if commit is None:
        tenths = 1 if flags.gate_start == "greedy" else 3  # a ranked start has little to learn
        learning = updates * tenths // 10 if flags.ranking == "learned" else 0
        commit = max(learning, (flags.soft_update or 1) + (flags.anneal_updates or 0))
    if flags.train_depths:
        return flags.phases(Schedule(min(1, commit), 0, commit))
    return flags.phases(Schedule(commit, 0, commit))


def _early_phases(flags: GateFlags, updates: int) -> Schedule:
    """The gates' noise harms the weights for good, so it ends once the gates can have decided."""
    commit = flags.commit_update
    if commit is None:
        commit = max(updates // 12, min(updates // 4, _UPDATES_TO_DECIDE))
        room = ((flags.soft_update or 0) + (flags.anneal_updates or 0)) * 5 // 3
        commit = max(commit, min(room, Schedule.for_run(updates).commit_update))
    return flags.phases(Schedule(commit * 2 // 5, commit // 5, commit))


def _nested_phases(flags: GateFlags, updates: int) -> Schedule:
    """The whole stack trains first, which helps every depth; then the ranking is learned."""
    whole = flags.soft_update
    if whole is None:
        whole = (updates // 4 if flags.commit_update is None else flags.commit_update) * 3 // 5
    learning = updates // 10 if flags.ranking == "learned" else 0
    return flags.phases(Schedule(whole, 0, whole + learning))
