"""Cuts attention heads and feed-forward units out of a model, and tells what sizes that left."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from fairseq_ext.formats.description import LayerSizes
from fairseq_ext.nn.attention import Attention
from fairseq_ext.nn.layer import Layer
from fairseq_ext.nn.transformer import Transformer
from fairseq_ext.surgery.blocks import FFN, HEADS, Block, Cut, cut_parameters

HEAD_DIMENSIONS = {"out_proj.weight": 1} | {
    f"{matrix}_proj.{kind}": 0 for matrix in "qkv" for kind in ("weight", "bias")
}
_FFN_DIMENSIONS = {"fc1.weight": 0, "fc1.bias": 0, "fc2.weight": 1} | {
    f"fc1_linear.{kind}": 0 for kind in ("weight", "bias")
}


def blocks_of(model: nn.Module) -> list[Block]:
    """List the blocks at their present sizes, under names such as ``decoder.layers.0.ffn``."""
    blocks = []
    for path, layer in _layers(model):
        for name, attention in layer.attentions().items():
            name = f"{path}.{name}"
            dims = _present(HEAD_DIMENSIONS, name, attention)
            heads, width = attention.num_heads, attention.head_dim
            blocks.append(Block(name, HEADS, heads, width, dims, f"{name}.out_proj.weight"))
        dims = _present(_FFN_DIMENSIONS, path, layer)
        units = layer.fc1.out_features
        blocks.append(Block(f"{path}.{FFN}", FFN, units, 1, dims, f"{path}.fc2.weight"))
    return blocks


def _present(dimensions: Mapping[str, int], path: str, owner: nn.Module) -> dict[str, int]:
    """Keep the tensors that `owner` has, under their full names."""

    def has(name: str) -> bool:
        matrix, kind = name.split(".")
        return getattr(getattr(owner, matrix, None), kind, None) is not None

    return {f"{path}.{name}": dim for name, dim in dimensions.items() if has(name)}


def _layers(model: nn.Module) -> Iterator[tuple[str, Layer]]:
    return ((path, each) for path, each in model.named_modules() if isinstance(each, Layer))


def cuts_for(model: nn.Module, kept: Mapping[str, Tensor]) -> dict[str, Cut]:
    """Turn the units that some blocks keep into a cut for each of their tensors."""
    blocks = (block for block in blocks_of(model) if block.name in kept)
    return {name: cut for block in blocks for name, cut in block.cuts(kept[block.name]).items()}


def keep_units(model: nn.Module, kept: Mapping[str, Tensor]) -> None:
    """Shrink the named blocks to the units `kept`, which count among their present ones."""
    cut_parameters(model, cuts_for(model, kept))
    for name, module in model.named_modules():
        if isinstance(module, Attention) and name in kept:
            module.head_numbers = [module.head_numbers[index] for index in kept[name].tolist()]


def sizes_of(model: Transformer) -> dict[str, list[LayerSizes]]:
    return {
        name: [
            LayerSizes(
                heads={own: list(each.head_numbers) for own, each in layer.attentions().items()},
                ffn=layer.fc1.out_features,
            )
            for layer in stack.each_layer()
        ]
        for name, stack in model.stacks().items()
    }


def resize(model: Transformer, sizes: Mapping[str, list[LayerSizes]]) -> None:
    """Give a new model the `sizes` of the pruned one whose weights it is about to load."""
    kept: dict[str, Tensor] = {}
    for name, stack in model.stacks().items():
        layers = sizes.get(name, [])
        if stack.config.taken_layers and len(layers) > len(stack.layers):
            layers = [layers[index] for index in stack.config.taken_layers]
        for index, layer in enumerate(layers):
            path = f"{name}.layers.{index}"
            kept |= {f"{path}.{own}": torch.tensor(each) for own, each in layer["heads"].items()}
            kept[f"{path}.{FFN}"] = torch.arange(layer["ffn"])
    keep_units(model, kept)


def uncut_scalars(model: nn.Module) -> dict[str, int]:
    """Count the scalars that each tensor with pruned units had before any of them went."""
    counts = {}
    for block in blocks_of(model):
        owner = model.get_submodule(block.name.removesuffix(f".{FFN}"))
        assert isinstance(owner, Layer | Attention)
        whole = owner.uncut_ffn if isinstance(owner, Layer) else owner.uncut_heads
        for name in block.dims if whole != block.units else ():
            counts[name] = model.get_parameter(name).numel() // block.units * whole
    return counts
