"""What a run's gates do where no flag says. A checkpoint stores the outcome, not the defaults."""

from argparse import Namespace

from fairseq_ext.callbacks.context import Origin
from fairseq_ext.callbacks.depth.flags import RELEASED, GateFlags
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.models.flags import read_flags

_OPEN_AND_FAST = {"gate_init": 4.0, "gate_lr_scale": 100.0}
_UPDATES_TO_DECIDE = 250


def keep_stored_flags(args: Namespace, origin: Origin) -> None:
    """A resumed run keeps the values that it began with, whatever the defaults are now."""
    stored = vars(read_flags(GateFlags, origin.model_flags))
    _fill_in(args, {name: stored[name] for name in RELEASED})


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
    chosen = RELEASED | (_OPEN_AND_FAST if _starts_open(flags) else {})
    if not flags.soft_select:  # soft gates can be exported only if they are on the branches
        inherited = stored.or_as_released().post_norm_gate
        chosen["post_norm_gate"] = inherited if stored.gated_stacks() else "layer"
    return chosen


def _starts_open(flags: GateFlags) -> bool:
    """Only a target depth closes gates that start open; without one they must start undecided."""
    targets = (flags.target_depth(stack, layers=1) for stack in flags.gated_stacks())
    return None not in targets and not (flags.soft_select or flags.train_depths)


def plan_phases(flags: GateFlags, updates: int, is_example: bool) -> Schedule:
    """Return the phases for so many `updates`: those that flags set, and the rest to fit."""
    if flags.train_depths:
        return _nested_phases(flags, updates)
    if _starts_open(flags) and not is_example:
        return _early_phases(flags, updates)
    usual = Schedule.for_run(updates)
    # The commands of fairseq's example need no --max-update, and know no commit.
    if is_example and not 0 < usual.commit_update >= flags.phases(usual).soft_update:
        usual = usual._replace(commit_update=NEVER)
    return flags.phases(usual)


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
