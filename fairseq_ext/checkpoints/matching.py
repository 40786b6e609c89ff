"""The ways in which a run differs from the checkpoint that it starts from."""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Origin
from fairseq_ext.formats.description import Description
from fairseq_ext.methods.residuals import DeepNorm
from fairseq_ext.models.config import MODEL_FLAGS, STACKS, MethodConfig
from fairseq_ext.models.flags import declared_in, flag, read_flags, rules_of
from fairseq_ext.text.languages import list_pairs

logger = logging.getLogger(__name__)

# Stock flags that only regularise, save memory, set limits, or say where weights once came from.
_MAY_CHANGE = re.compile(
    r"_name|.*dropout.*|.*layerdrop|quant_noise.*|.*_activations|min_params_to_wrap|export|tpu"
    r"|ddp_backend|.*xformers.*|max_.*_positions|tokens_per_sample|.*_embed_path|.*_layers_to_keep"
)
_TIES = ("share_all_embeddings", "share_decoder_input_output_embed")
_RETUNED = ("adanorm_scale", "adanorm_k", "encoder_deepnorm_alpha", "decoder_deepnorm_alpha")
"""Fine-tuning may change these constants of the network, with a warning."""
_WAY_OUT = (
    "use a new --save-dir (in a recipe, another --name), "
    "with --finetune-from-model to start from it"
)


def inherit_flags(blueprint: Blueprint, origin: Origin) -> None:
    """Keep the constants that were chosen for the model at its start, unless they are given.

    A preset's AdaNorm scale depends on the version, and DeepNorm's alpha on the first depth.
    """
    old, new = read_flags(MethodConfig, origin.model_flags), blueprint.read(MethodConfig)
    if old.norm_type == new.norm_type == "adanorm" and "adanorm_scale" not in blueprint.given:
        new.adanorm_scale = old.adanorm_scale
    for name in (f"{stack}_deepnorm_alpha" for stack in STACKS):
        if new.residual == "deepnorm" and getattr(new, name) is None:
            setattr(new, name, getattr(old, name))
    blueprint.write(new)


def fixed_flags(blueprint: Blueprint, resuming: bool) -> list[str]:
    """List the flags in which a run must agree with the checkpoint that it starts from."""
    new, free = blueprint.values, _free_flags(resuming)
    return [
        name
        for name in blueprint.names
        if not (name in free or _MAY_CHANGE.fullmatch(name) or new.get(f"{name}_to_keep"))
    ]


def flag_conflicts(origin: Origin, blueprint: Blueprint) -> Iterator[str]:
    """Compare every flag that the architecture takes, so that a new flag is checked unasked."""
    if not origin.model_flags:
        return
    new = blueprint.values
    old = completed_flags(origin.model_flags, new)
    for name in fixed_flags(blueprint, origin.resuming):
        was, now = old.get(name), new.get(name)
        if isinstance(was, bool) or isinstance(now, bool):  # a switch that is off may be missing
            was, now = bool(was), bool(now)
        elif name not in old or name not in new:
            continue
        if name in _TIES and not origin.resuming:
            if now and not (was or old.get(_TIES[0])):
                yield f"{flag(name)} would tie matrices that differ in {origin.path}"
        elif was != now and name in _RETUNED and not origin.resuming:
            logger.warning("%s was %s in %s, and is now %s", flag(name), was, origin.path, now)
        elif was != now:
            hint = " (--post-norm turns it off)" if name.endswith("normalize_before") else ""
            yield f"{flag(name)} is {_shown(was)} in {origin.path}, but {_shown(now)} here{hint}"


def completed_flags(stored: Mapping[str, object], new: Mapping[str, object]) -> dict[str, object]:
    """A stock checkpoint has none of our flags, and is what their defaults describe."""
    defaults = {each.name: each.default for kind in MODEL_FLAGS for each in declared_in(kind)}
    old: dict[str, Any] = {**defaults, "norm_type": "layernorm", **stored}
    for stack in STACKS if old["residual"] == "deepnorm" else ():
        name = f"{stack}_deepnorm_alpha"
        if old[name] is None and new.get(name) is not None:  # version 0.1.0 left it implied
            old[name] = DeepNorm.for_stack(
                stack, old["encoder_layers"], old["decoder_layers"]
            ).alpha
    return old


def _free_flags(resuming: bool) -> set[str]:
    """Fine-tuning may change all that a callback adds to the network, such as its gates."""
    return {
        each.name
        for kind in MODEL_FLAGS
        for each in declared_in(kind)
        if rules_of(each).may_change or not (resuming or kind is MethodConfig)
    }


def _shown(value: object) -> object:
    return "not set" if value is None else value


def data_conflicts(origin: Origin, old: Description, new: Description) -> Iterator[str]:
    if old.domains != new.domains and (origin.resuming or not new.earlier_tasks):
        yield f"{origin.path} has other domains or data, {old.domains}: use a new --save-dir"
    if not origin.resuming:
        return
    if set(old.pairs) != set(new.pairs):
        yield f"{origin.path} is a run on {list_pairs(old.pairs)}: {_WAY_OUT}"
    elif (old.encoder_langtok, old.decoder_langtok) != (new.encoder_langtok, new.decoder_langtok):
        yield f"{origin.path} has another --encoder-langtok or --decoder-langtok: {_WAY_OUT}"
    elif any(old.symbols(side) != new.symbols(side) for side in STACKS):
        yield f"{origin.path} has another vocabulary than this data-bin: {_WAY_OUT}"
