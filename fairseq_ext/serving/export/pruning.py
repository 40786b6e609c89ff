"""Strips a model of the layers that it does not use: for one pair, or for all."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from fairseq_ext.callbacks.depth.building import keep_depths_within
from fairseq_ext.callbacks.depth.flags import GATE_FLAGS
from fairseq_ext.checkpoints.saving import model_flags
from fairseq_ext.checkpoints.trained import StateDict, TrainedModel
from fairseq_ext.formats.description import EOS, TRANSLATION, Description, LayerSizes
from fairseq_ext.methods.depth.selection import select_layers
from fairseq_ext.methods.norms import Norm
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.obstacles import (
    TOKENS_IN_ADAPTIVE_SOFTMAX,
    flags_beyond_stock,
    options_beyond_stock,
)
from fairseq_ext.models.sizes import beyond_stock_sizes, sizes_of
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.serving.depth import CHOSEN_BY_SENTENCE, gate_values, open_layers
from fairseq_ext.serving.export.record import PlainModel
from fairseq_ext.text.framing import SOURCE, TARGET
from fairseq_ext.text.languages import Pair

_BRANCH_OUTPUTS = ("self_attn.out_proj.", "encoder_attn.out_proj.", "fc2.")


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


def methods_beyond_stock(trained: TrainedModel) -> list[str]:
    """List the flags whose effect a stock Transformer cannot have, whatever its weights."""
    return flags_beyond_stock(trained.model)


def prune_to_pair(trained: TrainedModel, pair: Pair) -> PlainModel:
    """Drop the gates and language tokens, to leave a stock Transformer if the methods allow it.

    Soft gates, and DeepNorm's 1 / alpha, are folded into the last matrix of each branch.
    """
    as_stock = not methods_beyond_stock(trained)
    args = model_flags(trained.args, "transformer" if as_stock else MODEL_NAME)
    old, options = trained.description, options_beyond_stock(trained.args)
    has_openings = old.source_opening(pair) or old.target_opening(pair) or old.suppressed
    if options or has_openings:
        vars(args).update(options, arch=MODEL_NAME)
    for name in GATE_FLAGS:
        vars(args).pop(name, None)
    weights = _outside_layers(trained)
    layers = {name: open_layers(stack, pair) for name, stack in stacks_of(trained.model).items()}
    for name, stack in stacks_of(trained.model).items():
        gates, kept = gate_values(stack, pair), layers[name]
        for place, index in enumerate(kept):
            layer, prefix = stack.layers[index], f"{name}.layers.{place}."
            factor = gates[index] / (layer.residual_scale if as_stock else 1)
            for key, tensor in layer.state_dict().items():
                weights[prefix + key] = (
                    tensor * factor if key.startswith(_BRANCH_OUTPUTS) else tensor
                )
            if as_stock:
                weights |= _neutral_gains(layer, prefix)
        if as_stock:
            weights |= _neutral_gains(stack, f"{name}.")
        vars(args).update({f"{name}_layers": len(kept), f"{name}_layerdrop": 0})
    sizes = _carry_sizes(trained, layers, args)
    description = replace(old, pairs=[pair], layer_sizes=sizes, gates_from=None)
    if sizes is not None:
        args.arch = MODEL_NAME
    if needs_folding(old):
        _fold_language_tokens(trained, pair, args, weights)
        framing = old.framing and old.framing | {"source_end": EOS, "decoder_start": EOS}
        description = replace(
            description,
            language_tokens=[],
            decoder_langtok=False,
            encoder_langtok=None,
            framing=framing,
        )
    return PlainModel(description=description, args=args, weights=weights)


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


def _neutral_gains(module: nn.Module, prefix: str) -> StateDict:
    """Give unit gains and zero biases to the norms in `module` that lack them, as fairseq needs."""
    return {
        f"{prefix}{name}.{part}": fill(child.width)
        for name, child in module.named_children()
        if isinstance(child, Norm) and child.kind != "layernorm"
        for part, fill in (("weight", torch.ones), ("bias", torch.zeros))
    }


def _fold_language_tokens(
    trained: TrainedModel, pair: Pair, args: Namespace, weights: StateDict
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
    args.share_all_embeddings = args.share_decoder_input_output_embed = False
    vars(args).pop("share_input_embeddings", None)


def prune_unused(trained: TrainedModel, keep_trained_depths: bool = True) -> PlainModel:
    """Keep every pair and its gates, and drop only the layers that no pair uses.

    With `keep_trained_depths`, a layer counts as used if any depth of ``--train-depths`` uses it.
    """
    args, weights = model_flags(trained.args, MODEL_NAME), _outside_layers(trained)
    layers = {}
    for name, stack in stacks_of(trained.model).items():
        pairs = trained.description.pairs or [trained.description.any_pair()]
        used = {index for pair in pairs for index in open_layers(stack, pair)}
        if keep_trained_depths and stack.gates and stack.gates.trained_depths:
            deepest = select_layers(stack.gates.logits(), max(stack.gates.trained_depths))
            used.update(deepest.any(0).nonzero()[:, 0].tolist())
        can_drop = stack.layers[0].vanishes_when_closed
        kept = (sorted(used) or [0]) if can_drop else list(range(len(stack.layers)))
        if stack.gates and stack.gates.trained_depths:
            keep_depths_within(args, stack.gates, used)
        for place, index in enumerate(kept):
            for key, tensor in stack.layers[index].state_dict().items():
                # Of an unused layer only the norms matter; an expanded zero takes no room.
                matters = index in used or "layer_norm" in key
                hollow = torch.zeros(()).expand(tensor.shape)
                weights[f"{name}.layers.{place}.{key}"] = tensor if matters else hollow
        setattr(args, f"{name}_layers", len(kept))
        layers[name] = kept
        if stack.gates:
            for key, tensor in stack.gates.state_dict(prefix=f"{name}.gates.").items():
                weights[key] = tensor[kept] if ".rows." in key else tensor
    description = replace(trained.description, layer_sizes=_carry_sizes(trained, layers, args))
    return PlainModel(description=description, args=args, weights=weights)


def _carry_sizes(
    trained: TrainedModel, kept: Mapping[str, list[int]], args: Namespace
) -> dict[str, list[LayerSizes]] | None:
    """Return the sizes of the `kept` layers, or put them in `args` if stock flags can say them."""
    if trained.description.layer_sizes is None:
        return None
    stacks, whole = stacks_of(trained.model), sizes_of(trained.model)
    sizes = {name: [whole[name][index] for index in indices] for name, indices in kept.items()}
    if any(beyond_stock_sizes({n: [stacks[n].layers[i] for i in kept[n]] for n in kept})):
        return sizes
    vars(args).update({f"{name}_ffn_embed_dim": each[0]["ffn"] for name, each in sizes.items()})
    return None


def _outside_layers(trained: TrainedModel) -> StateDict:
    weights = trained.model.state_dict()
    return {key: t for key, t in weights.items() if key.split(".")[1] not in ("layers", "gates")}
