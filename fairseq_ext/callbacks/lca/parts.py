"""Cuts a model into the parts that every LCA view sums: attention by head, words by frequency."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import torch
from fairseq.modules import MultiheadAttention
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

from fairseq_ext.formats.lca_store import Part
from fairseq_ext.methods.lca.records import Split
from fairseq_ext.models.config import STOCK_DUPLICATES
from fairseq_ext.nn.attention import Attention
from fairseq_ext.nn.embeddings import embedding_tables
from fairseq_ext.surgery.units import HEAD_DIMENSIONS, uncut_scalars


def unused_parameters(model: nn.Module) -> set[str]:
    return {
        f"{path}.{duplicate}"
        for path, module in model.named_modules()
        if isinstance(module, TransformerEncoderLayerBase)
        for duplicate in STOCK_DUPLICATES
    }


def divide(
    model: nn.Module, values: Mapping[str, Tensor], tokens: Mapping[str, Counter[int]]
) -> tuple[list[Part], dict[str, Split]]:
    """Return the parts of `values` in their order, and how to cut them.

    `tokens` has the counts of the words in a sample of the training text. The parts stay those of
    the whole model when heads or units are pruned, so that one store holds the whole run.
    """
    modules, counts = dict(model.named_modules()), _row_counts(model, tokens)
    tables = set(map(id, embedding_tables(model)))
    sparse = {name for name, parameter in model.named_parameters() if id(parameter) in tables}
    parts, splits, uncut = [], {}, uncut_scalars(model)
    for name, tensor in values.items():
        kind, size = "sparse" if name in sparse else "dense", uncut.get(name, tensor.numel())
        path = name.partition("@")[0].split(".")
        owner, inner = ".".join(path[:-2]), ".".join(path[-2:])
        attention = modules.get(owner)
        if isinstance(attention, Attention | MultiheadAttention) and inner in HEAD_DIMENSIONS:
            heads = getattr(attention, "uncut_heads", attention.num_heads)
            numbers = torch.tensor(getattr(attention, "head_numbers", range(heads)))
            labels = numbers.repeat_interleave(attention.head_dim)
            splits[name] = Split(HEAD_DIMENSIONS[inner], labels, heads)
            parts += [Part(name, kind, size // heads, f"{owner}.{h}") for h in range(heads)]
        elif name in counts:
            seen = torch.tensor([counts[name][row] for row in range(len(tensor))])
            buckets, labels = torch.frexp(seen.double()).exponent.unique(return_inverse=True)
            splits[name] = Split(0, labels)
            for label, bucket in enumerate(buckets.tolist()):
                rows = seen[labels == label]
                scalars = len(rows) * size // len(tensor)
                parts.append(Part(name, kind, scalars, None, bucket, int(rows.sum())))
        else:
            parts.append(Part(name, kind, size))
    return parts, splits


def _row_counts(model: nn.Module, tokens: Mapping[str, Counter[int]]) -> dict[str, Counter[int]]:
    """Count the uses of each row of each table of words. A tied table counts both sides."""
    has_two_sides = "prev_output_tokens" in tokens
    first_names: dict[int, str] = {}
    sides: dict[str, set[str]] = defaultdict(set)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        first = first_names.setdefault(id(parameter), name)
        if name.endswith(("output_projection.weight", "fc_out.weight")):
            sides[first].add("target")
        elif name.endswith("embed_tokens.weight"):
            reads_target = has_two_sides and name.startswith("decoder")
            sides[first].add("prev_output_tokens" if reads_target else "src_tokens")
    counts = {}
    for name, fed_by in sides.items():
        source, inputs, outputs = (
            tokens.get(side, Counter()) if side in fed_by else Counter()
            for side in ("src_tokens", "prev_output_tokens", "target")
        )
        # A target word that the decoder both reads and predicts was seen once.
        counts[name] = source + (inputs | outputs) if has_two_sides else source | outputs
    return counts
