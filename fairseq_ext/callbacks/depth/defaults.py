"""What a run's gates do where no flag says. A checkpoint stores the outcome, not the defaults."""

from dataclasses import replace

from fairseq_ext.callbacks.context import Origin
from fairseq_ext.callbacks.depth.flags import RELEASED, GateFlags, Starting
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.models.flags import read_flags

_OPEN_AND_FAST: Starting = {"gate_init": 4.0, "gate_lr_scale": 100.0}
_AS_PUBLISHED: Starting = {"gate_init": 0.0, "gate_lr_scale": 1.0, "post_norm_gate": "branch"}
_UPDATES_TO_DECIDE = 250
_LOGIT_STEP = 0.1  # at the peak rate, where gates start open
_SCALES = 20.0, 5000.0  # beyond this, a stored logit would be too small for fp16


def with_stored_flags(flags: GateFlags, given: GateFlags, origin: Origin) -> GateFlags:
    """A resumed run keeps the values that it began with, wherever none is `given`."""
    stored = read_flags(GateFlags, origin.model_flags)
    if stored.encoder_train_depths is None and given.encoder_train_depths is None:
        own = given.encoder_target_layers
        flags = replace(flags, encoder_train_depths=None, encoder_target_layers=own)
    return flags.filled_in(
        {
            "gate_init": stored.gate_init,
            "gate_lr_scale": stored.gate_lr_scale,
            "post_norm_gate": stored.post_norm_gate,
            "gate_start": stored.gate_start,
        }
    )


def start_from(origin: Origin, flags: GateFlags) -> Starting:
    """Gates start open on weights that were trained without any."""
    had_gates = read_flags(GateFlags, origin.model_flags).gated_stacks()
    stays_noisy = flags.soft_select or flags.is_published
    if origin.resuming or had_gates or stays_noisy or not flags.gated_stacks():
        return {}
    can_rank = flags.has_depths() and flags.ranking == "learned"
    return {"gate_start": "greedy" if can_rank else "open"}


def for_an_open_start(flags: GateFlags, rate: float) -> Starting:
    """Fine-tuning has rates so low that the usual --gate-lr-scale would leave the logits still."""
    least, most = _SCALES
    scale = round(min(max(_LOGIT_STEP / rate, least), most)) if rate > 0 else least
    is_ranked = flags.gate_start == "greedy"
    return {"gate_lr_scale": float(scale), "gate_init": 0.0 if is_ranked else None}


def for_a_new_run(flags: GateFlags, origin: Origin | None) -> Starting:
    """The gates of a checkpoint that is fine-tuned keep their place in the layer."""
    stored = read_flags(GateFlags, origin.model_flags if origin else None)
    chosen = RELEASED | (_OPEN_AND_FAST if _closes_to_a_target(flags) else {})
    if flags.is_published:
        chosen |= _AS_PUBLISHED
    if not flags.soft_select:  # soft gates can be exported only if they are on the branches
        if stored.gated_stacks():
            chosen["post_norm_gate"] = stored.or_as_released().post_norm_gate
        elif not flags.is_published:
            chosen["post_norm_gate"] = "layer"
    return chosen


def _closes_to_a_target(flags: GateFlags) -> bool:
    """Only a target depth closes gates that start open; without one they must start undecided."""
    return flags.has_depths() and not (flags.soft_select or flags.train_depths)


def plan_phases(flags: GateFlags, updates: int, is_example: bool) -> Schedule:
    """Return the phases for so many `updates`: those that flags set, and the rest to fit."""
    if flags.is_published:  # 500 and 5,000 updates in the TED recipe, and no commit
        return flags.phases(Schedule(updates // 80, updates // 8, NEVER))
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
