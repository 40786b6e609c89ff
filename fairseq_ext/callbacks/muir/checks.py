"""What MUiR cannot work with. Each function yields the reasons."""

from collections.abc import Iterator

from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.lstm import LSTMModel
from fairseq.models.lstm_lm import LSTMLanguageModel

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.muir.flags import MuirFlags, pool_shape
from fairseq_ext.callbacks.muir.sequence import FLAG
from fairseq_ext.models.awd_lstm import AwdLstm
from fairseq_ext.models.config import ROW_OWNERS, STACKS
from fairseq_ext.models.flags import flag, values_of
from fairseq_ext.models.multitask import MultitaskModel
from fairseq_ext.models.transformer import DeepTransformer, architecture_of


def run_conflicts(flags: MuirFlags, training: Training) -> Iterator[str]:
    settings = training.settings
    if training.description is None:
        yield f"--muir needs one of our tasks, such as ext_translation, not --task {settings.task}"
    if flags.muir_keep_earlier and training.origin is None:
        yield f"{FLAG} needs the earlier run: name it with --finetune-from-model"
    if flags.muir_mode in ("classical", "adapters"):
        if flags.muir_contexts_by:
            yield f"--muir-mode {flags.muir_mode} has no contexts for --muir-contexts-by"
        if flags.muir_context_lr_scale != 1:
            yield f"--muir-mode {flags.muir_mode} has no contexts for --muir-context-lr-scale"
    elif not (settings.max_update or settings.max_epoch) and flags.muir_stop_update is None:
        yield (
            "MUiR's search ends at a fraction of the run: "
            "set --max-update, --max-epoch or --muir-stop-update"
        )


def model_conflicts(flags: MuirFlags, training: Training) -> Iterator[str]:
    arch, given = architecture_of(training.model_flags), values_of(training.model_flags)
    kind = ARCH_MODEL_REGISTRY.get(arch)
    if kind not in (DeepTransformer, AwdLstm, LSTMModel, LSTMLanguageModel, MultitaskModel):
        yield f"--muir works with our models and fairseq's LSTMs, not with --arch {arch}"
    elif flags.muir_contexts_by and kind is not DeepTransformer:
        yield "--muir-contexts-by needs one of our Transformers"
    if flags.muir_contexts_by and given.get("checkpoint_activations"):
        yield "--muir-contexts-by does not work with --checkpoint-activations"
    for name in (f"{stack}_layers_to_keep" for stack in STACKS):
        if given.get(name):
            yield f"{flag(name)} cannot take layers out of a pool: export the model first"


def origin_conflicts(flags: MuirFlags, training: Training) -> Iterator[str]:
    origin, description = training.origin, training.description
    if origin is None or description is None or flags.muir_contexts_by not in (None, *ROW_OWNERS):
        return
    old = origin.description and origin.description.muir
    if not old:
        yield f"{origin.path} has plain weights, which --muir cannot start from"
    elif not flags.muir:
        yield f"{origin.path} was trained with --muir: pass it, or export plain weights first"
    elif "stages" in old and not flags.muir_keep_earlier:
        yield f"{origin.path} was trained with {FLAG}: pass it, or export plain weights first"
    else:
        for name, new in pool_shape(flags, training, description.pairs).items():
            if old[name] != new and not (name == "rows" and flags.muir_keep_earlier):
                what = "the languages with contexts" if name == "rows" else flag(f"muir_{name}")
                yield f"{what}: {old[name]} in {origin.path}, but {new} here"
