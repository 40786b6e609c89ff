"""Converts a checkpoint of the latent-depth example that ships with fairseq."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from fairseq_ext.checkpoints.preprocessing import carry_over
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.saving import model_flags, save_checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.data.vocabulary import describe
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import EXAMPLE_TASK, language_token
from fairseq_ext.formats.folders import output_file
from fairseq_ext.methods.depth.gates import Gates, select_layers
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)

_GARBAGE = 100.0  # no optimiser takes a logit this far; uninitialised memory starts far beyond
_SATURATED = 20.0


def convert(
    source: Path, out: Path, data: Path | None = None, subword_model: Path | None = None
) -> None:
    """Write a checkpoint of ``ext_translation``, with the masks that the logits give committed."""
    checkpoint = Checkpoint(source)
    old = checkpoint.settings("model")
    if out.exists() and (out.is_dir() or out.samefile(source)):
        raise UserError(f"--out {out} must name a new file")
    pairs = _trained_pairs(checkpoint)
    prefix = f"models.{pairs[0]}."
    weights = {
        k.removeprefix(prefix): t for k, t in checkpoint.weights.items() if k.startswith(prefix)
    }
    logits = {stack: weights.get(f"{stack}.layer_select.layer_logits") for stack in STACKS}

    if data is None and not checkpoint.data_bin.is_dir():
        raise UserError(f"the data-bin of {source} has moved; name it with --data")
    data_bin = DataBin(data or checkpoint.data_bin)
    description = describe(data_bin, pairs)
    description.decoder_langtok = old.decoder_langtok
    description.encoder_langtok = old.encoder_langtok
    carry_over(checkpoint, description, subword_model)
    is_marked = old.decoder_langtok or old.encoder_langtok is not None
    description.language_tokens = list(
        map(language_token, description.languages if is_marked else ())
    )
    for stack in STACKS:
        rows, symbols = (
            len(weights[f"{stack}.embed_tokens.weight"]),
            len(description.symbols(stack)),
        )
        if rows != symbols:
            raise UserError(
                f"the {stack} of {source} has {rows} symbols, but {data_bin.folder} gives "
                f"{symbols}: name the data-bin that it was trained on with --data"
            )

    flags = model_flags(old, MODEL_NAME)
    flags.update(soft_update=None, anneal_updates=None, target_layers=None)
    for stack, stored in logits.items():
        flags[f"{stack}_latent_layer"] = stored is not None
        if stored is not None and 0 < old.target_layers <= stored.size(1):
            flags[f"{stack}_target_layers"] = old.target_layers
    converted = TrainedModel.build(description, flags)
    for stack, gates in converted.gates.items():
        _set_gates(gates, weights[f"{stack}.layer_select.layer_logits"].float(), stack, pairs)
    kept = {key: tensor for key, tensor in weights.items() if "layer_select" not in key}
    ours = {key: t for key, t in converted.model.state_dict().items() if ".gates." in key}
    converted.model.load_state_dict(kept | ours)
    flags, weights = model_flags(converted.args, MODEL_NAME), converted.model.state_dict()
    with output_file(out) as partial:
        save_checkpoint(partial, description, flags, weights, checkpoint.updates)


def is_of_the_example(path: Path) -> bool:
    return path.is_file() and Checkpoint(path).flags("model").get("task") == EXAMPLE_TASK


def _trained_pairs(checkpoint: Checkpoint) -> list[Pair]:
    """List the pairs in the order of ``--lang-pairs``."""
    old = checkpoint.flags("model")
    names = dict.fromkeys(k.split(".")[1] for k in checkpoint.weights if k.startswith("models."))
    if old.get("task") != EXAMPLE_TASK or not names:
        raise UserError(
            f"{checkpoint.path} is not from fairseq's example, so it needs no converting"
        )
    if len(names) > 1 and not (old.get("share_encoders") and old.get("share_decoders")):
        raise UserError(
            f"{checkpoint.path} has several encoders or decoders, and ours has one of each"
        )
    return list(map(Pair.parse, names))


@torch.no_grad()
def _set_gates(gates: Gates, stored: Tensor, stack: str, pairs: list[Pair]) -> None:
    """The example reads the row of the last pair that has the language on the stack's side."""
    side = STACKS.index(stack)
    last = {pair[side]: row for row, pair in enumerate(pairs)}
    logits = stored[[last[Pair.parse(name)[side]] for name in gates.names]]
    for name, row in zip(gates.names, logits, strict=True):
        garbage = ~(row.abs() < _GARBAGE)
        if garbage.any():
            logger.warning(
                "%s logits %s of %s are garbage, such as %.3g: the example leaves them as "
                "uninitialised memory, so chance and not training chose those layers",
                stack,
                garbage.nonzero()[:, 0].tolist(),
                name,
                row[garbage][0],
            )
        mended = row.where(~garbage, row.nan_to_num().clamp(-_SATURATED, _SATURATED))
        gates.row(name).scaled_logits.copy_(mended / gates.lr_scale)
    if not gates.soft_select:
        gates.commit(select_layers(logits.nan_to_num(), gates.depth))
