"""What keeps a model from being cut down to a stock Transformer, or to one of CTranslate2."""

from collections.abc import Iterator

from fairseq_ext.methods.norms import NORM_TYPES, RMS_NORM, Norm
from fairseq_ext.nn.attention import Attention
from fairseq_ext.nn.positions import RelativePositions
from fairseq_ext.nn.stack import Stack
from fairseq_ext.nn.transformer import Transformer

CTRANSLATE2_ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "swish": "SWISH",
    "gelu_fast": "GELUTanh",
    "gelu_accurate": "GELUTanh",
}
TOKENS_IN_ADAPTIVE_SOFTMAX = "the language tokens cannot be taken out of an adaptive softmax"


def flags_beyond_stock(model: Transformer) -> list[str]:
    """List the flags whose effect a stock Transformer cannot have, whatever its weights."""
    configs = [stack.config for stack in model.stacks().values()]
    if configs[0].residual == "fixup":
        return ["--residual fixup"]
    kinds = {kind for each in configs for kind in (each.norm, each.final_norm) if kind}
    kind = min(kinds - {"layernorm"}, default="layernorm")
    norms = [module for module in model.modules() if isinstance(module, Norm)]
    plain_norms = kind in NORM_TYPES and all(norm.is_layer_norm_at_inference for norm in norms)
    is_option = kind == RMS_NORM and not norms  # an export keeps it, as it does T5's other parts
    found = [] if plain_norms or is_option else [f"--norm-type {kind}"]
    return found + (["--residual dlcl"] if configs[0].residual == "dlcl" else [])


def beyond_stock_sizes(model: Transformer) -> Iterator[str]:
    """Yield what fairseq's flags, and transformers' too, cannot say of the layers' sizes."""
    for name, stack in model.stacks().items():
        if any(each.num_heads < each.uncut_heads for each in _attentions(stack)):
            yield "heads that together are narrower than the model, as --prune-heads leaves them"
        if len({layer.fc1.out_features for layer in stack.each_layer()}) > 1:
            yield f"{name} layers of unequal feed-forward sizes, which --prune-layout even avoids"


def beyond_ctranslate2(model: Transformer) -> Iterator[str]:
    decoder, config = model.decoder, model.decoder.config
    for method in flags_beyond_stock(model):
        yield f"CTranslate2 has no {method}"
    if config.activation not in CTRANSLATE2_ACTIVATIONS:
        yield f"CTranslate2 has no --activation-fn {config.activation}"
    if getattr(decoder, "adaptive_softmax", None) is not None:
        yield "CTranslate2 has no adaptive softmax"
    if decoder.project_out_dim is not None:
        yield "CTranslate2 has no --decoder-output-dim that differs from the decoder's width"
    for name, stack in model.stacks().items():
        if len({each.num_heads for each in _attentions(stack)}) > 1:
            yield (
                f"CTranslate2 needs as many heads in every attention of the {name}, "
                "as --prune-layout even leaves them"
            )
        heads = {tuple(layer.self_attn.head_numbers) for layer in stack.each_layer()}
        if isinstance(stack.embed_positions, RelativePositions) and len(heads) > 1:
            yield (
                f"CTranslate2 gives every layer of the {name} the first one's relative positions, "
                "so they cannot keep different heads: prune with --prune-ffn alone"
            )
    if config.memory_width is None:
        yield "CTranslate2 cannot translate with --no-cross-attention"


def _attentions(stack: Stack) -> list[Attention]:
    return [each for layer in stack.each_layer() for each in layer.attentions().values()]
