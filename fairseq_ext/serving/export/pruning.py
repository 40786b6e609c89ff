"""Strips a model of the layers that it does not use: for one pair, or for all."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from fairseq_ext.checkpoints.saving import model_flags
from fairseq_ext.checkpoints.trained import StateDict, TrainedModel
from fairseq_ext.formats.description import EOS, TRANSLATION, Description
from fairseq_ext.methods.depth.selection import select_layers
from fairseq_ext.methods.norms import RMS_NORM, Norm
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.config import BROUGHT_OPTIONS, MethodConfig
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.nn.transformer import Transformer
from fairseq_ext.serving.depth import CHOSEN_BY_SENTENCE
from fairseq_ext.serving.export.record import PlainModel
from fairseq_ext.surgery.layers import for_pair, gate_values, open_layers, with_layers
from fairseq_ext.surgery.obstacles import (
    TOKENS_IN_ADAPTIVE_SOFTMAX,
    beyond_stock_sizes,
    flags_beyond_stock,
)
from fairseq_ext.surgery.units import sizes_of
from fairseq_ext.text.framing import SOURCE, TARGET
from fairseq_ext.text.languages import Pair


def obstacles_to_pruning(trained: TrainedModel, pair: Pair) -> Iterator[str]:
    for name, stack in stacks_of(trained.model).items():
        kept = open_layers(stack, pair)
        if stack.gates and stack.gates.by_sentence:
            yield (
                f"{CHOSEN_BY_SENTENCE}, so there is no one pruned stack; "
                "export to the fairseq format without --pair"
            )
        elif not kept:
            yield f"{pair} keeps no {name} layer; choose some with --{name}-depth"
        elif len(kept) < len(stack.layers) and not stack.layers[0].vanishes_when_closed:
            yield (
                f"the {name} is post-norm with --post-norm-gate branch, where a closed layer still "
                "applies its norms, so it cannot be pruned; "
                "export to the fairseq format without --pair"
            )
    if trained.args.adaptive_softmax_cutoff and needs_folding(trained.description):
        yield TOKENS_IN_ADAPTIVE_SOFTMAX


def prune_to_pair(trained: TrainedModel, pair: Pair) -> PlainModel:
    """Drop the gates and language tokens, to leave a stock Transformer if the methods allow it."""
    as_stock = not flags_beyond_stock(trained.model)
    flags = model_flags(trained.flags, "transformer" if as_stock else MODEL_NAME)
    trained.restate_flags(flags, None)
    flags |= {f"{name}_layerdrop": 0 for name in stacks_of(trained.model)}
    cut = for_pair(trained.model, pair, folds_deepnorm=as_stock)
    weights = dict(cut.state_dict()) | (_neutral_gains(cut) if as_stock else {})
    old, options = trained.description, _options_beyond_stock(trained.flags)
    description = replace(_with_sizes_of(cut, old, flags), pairs=[pair], gates_from=None)
    has_openings = old.source_opening(pair) or old.target_opening(pair) or old.suppressed
    if options or has_openings or description.layer_sizes is not None:
        flags.update(options, arch=MODEL_NAME)
    if needs_folding(old):
        _fold_language_tokens(trained, pair, flags, weights)
        framing = old.framing and old.framing | {"source_end": EOS, "decoder_start": EOS}
        description = replace(
            description,
            language_tokens=[],
            decoder_langtok=False,
            encoder_langtok=None,
            framing=framing,
        )
    return PlainModel(description, flags, weights)


def needs_folding(description: Description) -> bool:
    """Tell whether a language's token ends the source or starts the decoder, in place of EOS."""
    if (framing := description.framing) is None:
        return description.task == TRANSLATION and bool(description.language_tokens)
    return not {SOURCE, TARGET}.isdisjoint((framing["source_end"], framing["decoder_start"]))


def can_share_one_model(trained: TrainedModel, pairs: list[Pair]) -> bool:
    """A converted model tells its pairs apart by tags, so those with equal gates need one copy."""
    if trained.description.framing is None or needs_folding(trained.description):
        return False
    stacks = stacks_of(trained.model).values()
    return all(gate_values(s, pair) == gate_values(s, pairs[0]) for s in stacks for pair in pairs)


def _options_beyond_stock(flags: dict[str, object]) -> dict[str, object]:
    """Return the options in use that other models brought, and that fairseq's own lacks."""
    found = {n: flags[n] for n in BROUGHT_OPTIONS if flags[n] != getattr(MethodConfig, n)}
    values = {"activation_fn": "swish", "norm_type": RMS_NORM}
    return found | {name: value for name, value in values.items() if flags[name] == value}


def _neutral_gains(model: Transformer) -> StateDict:
    """Give unit gains and zero biases to the norms that lack them, as fairseq needs."""
    return {
        f"{name}.{part}": fill(norm.width)
        for name, norm in model.named_modules()
        if isinstance(norm, Norm) and norm.kind != "layernorm"
        for part, fill in (("weight", torch.ones), ("bias", torch.zeros))
    }


def _fold_language_tokens(
    trained: TrainedModel, pair: Pair, flags: dict[str, object], weights: StateDict
) -> None:
    """Stock fairseq ends the source with EOS, starts the decoder from it, and has only words."""
    description, (source, target) = trained.description, trained.task.dictionaries
    copies: dict[tuple[int, int], Tensor] = {}  # equal tables stay one tensor, stored once
    for key, dictionary, words, stand_in in (
        ("encoder.embed_tokens", source, description.source_words, description.source_end(pair)),
        ("decoder.embed_tokens", target, description.target_words, description.decoder_start(pair)),
        ("decoder.output_projection", target, description.target_words, EOS),
    ):
        table, row = weights[f"{key}.weight"], dictionary.index(stand_in)
        folded = table[: len(words)].clone()
        folded[dictionary.eos()] = table[row]
        weights[f"{key}.weight"] = copies.setdefault((table.data_ptr(), row), folded)
    if (bias := weights.get("decoder.output_projection.bias")) is not None:
        weights["decoder.output_projection.bias"] = bias[: len(description.target_words)]
    flags.update(share_all_embeddings=False, share_decoder_input_output_embed=False)
    flags.pop("share_input_embeddings", None)


def prune_unused(trained: TrainedModel, keep_trained_depths: bool = True) -> PlainModel:
    """Keep every pair and its gates, and drop only the layers that no pair uses.

    With `keep_trained_depths`, a layer counts as used if any depth of ``--train-depths`` uses it.
    """
    pairs = trained.description.pairs or [trained.description.any_pair()]
    used, kept = {}, {}
    for name, stack in stacks_of(trained.model).items():
        used[name] = {index for pair in pairs for index in open_layers(stack, pair)}
        if keep_trained_depths and stack.gates and stack.gates.trained_depths:
            deepest = select_layers(stack.gates.logits(), max(stack.gates.trained_depths))
            used[name].update(deepest.any(0).nonzero()[:, 0].tolist())
        can_drop = stack.layers[0].vanishes_when_closed
        kept[name] = (sorted(used[name]) or [0]) if can_drop else list(range(len(stack.layers)))
    cut = with_layers(trained.model, kept)
    weights = dict(cut.state_dict())
    for name, stack in cut.stacks().items():
        for place in (place for place, index in enumerate(kept[name]) if index not in used[name]):
            # Of an unused layer only the norms matter; an expanded zero takes no room.
            own = stack.layers[place].state_dict(prefix=f"{name}.layers.{place}.")
            hollow = (key for key in own if "layer_norm" not in key)
            weights |= {key: torch.zeros(()).expand(own[key].shape) for key in hollow}
    for name, gates in trained.gates.items():
        for key, tensor in gates.state_dict(prefix=f"{name}.gates.").items():
            weights[key] = tensor[kept[name]] if ".rows." in key else tensor
    flags = model_flags(trained.flags, MODEL_NAME)
    trained.restate_flags(flags, used)
    return PlainModel(_with_sizes_of(cut, trained.description, flags), flags, weights)


def _with_sizes_of(cut: Transformer, old: Description, flags: dict[str, object]) -> Description:
    """Put the sizes of `cut` in `flags` as far as stock flags say them; describe the rest."""
    sizes, is_pruned = sizes_of(cut), old.layer_sizes is not None
    flags |= {f"{name}_layers": len(layers) for name, layers in sizes.items()}
    if is_pruned and any(beyond_stock_sizes(cut)):
        return replace(old, layer_sizes=sizes)
    if is_pruned:
        flags |= {f"{name}_ffn_embed_dim": layers[0]["ffn"] for name, layers in sizes.items()}
    return replace(old, layer_sizes=None)
