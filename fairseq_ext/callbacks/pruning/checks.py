"""Why a run cannot prune. Each function yields the reasons."""

from collections.abc import Iterator

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.pruning.flags import PruningFlags, score_of
from fairseq_ext.models.flags import declared_in, flag
from fairseq_ext.surgery.blocks import FFN, HEADS
from fairseq_ext.surgery.selection import Quota

_RIVALS = {
    "compile_layers": "each cut would compile the layers anew",
    "freeze_params": "a frozen unit earns no score, and could not stay as it is",
}


def run_conflicts(flags: PruningFlags, training: Training) -> Iterator[str]:
    if training.description is None or not training.blueprint.is_our_transformer:
        yield (
            "pruning needs one of our architectures and tasks, such as "
            "--arch deep_transformer with --task ext_translation"
        )
        return
    for name, reason in _RIVALS.items():
        if training.is_given(name):
            yield f"pruning does not work with {flag(name)}: {reason}"
    if training.blueprint.values.get("gates_only"):
        yield "pruning does not work with --gates-only: no weight could make up for a cut"
    if training.settings.optimizer == "composite":
        yield "pruning cannot cut the state of --optimizer composite"
    settings = training.settings
    if not (settings.max_update or settings.max_epoch or flags.prune_end_update):
        yield "pruning needs the run's length: set --max-update, --max-epoch or --prune-end-update"


def idle_fractions(flags: PruningFlags, quotas: list[Quota]) -> Iterator[str]:
    for kind, fraction in ((HEADS, flags.prune_heads), (FFN, flags.prune_ffn)):
        if fraction and not any(quota.kind == kind for quota in quotas):
            yield (
                f"--prune-{kind} {fraction} would remove nothing from a model of these sizes, "
                "since it is rounded, and every block keeps a unit"
            )


def changed_flags(flags: PruningFlags, stored: PruningFlags) -> Iterator[str]:
    """A resumed run may leave a flag out, and then keeps its stored value."""
    if score_of(flags) not in (None, was := score_of(stored)):
        yield f"it prunes by {was}, not by {score_of(flags)}"
    for each in declared_in(PruningFlags):
        was, now = getattr(stored, each.name), getattr(flags, each.name)
        if not each.name.startswith("prune_by") and now not in (was, each.default):
            yield f"{flag(each.name)} was {'not set' if was is None else was}, and is now {now}"
