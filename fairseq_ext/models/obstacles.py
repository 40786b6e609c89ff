"""What keeps a translation model from being exported, as far as its flags alone decide that."""

from argparse import Namespace
from collections.abc import Iterator

from fairseq_ext.methods.norms import NORM_TYPES, RMS_NORM, Norm
from fairseq_ext.models.base import DeepModel, stacks_of
from fairseq_ext.models.config import BROUGHT_OPTIONS, MethodConfig
from fairseq_ext.models.sizes import head_counts

CTRANSLATE2_ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "swish": "SWISH",
    "gelu_fast": "GELUTanh",
    "gelu_accurate": "GELUTanh",
}
TOKENS_IN_ADAPTIVE_SOFTMAX = "the language tokens cannot be taken out of an adaptive softmax"


def flags_beyond_stock(model: DeepModel) -> list[str]:
    """List the flags whose effect a stock Transformer cannot have, whatever its weights."""
    args = model.args
    if args.residual == "fixup":
        return ["--residual fixup"]
    norms = [module for module in model.modules() if isinstance(module, Norm)]
    plain_norms = args.norm_type in NORM_TYPES and all(n.is_layer_norm_at_inference for n in norms)
    is_option = args.norm_type == RMS_NORM and not norms  # see options_beyond_stock
    found = [] if plain_norms or is_option else [f"--norm-type {args.norm_type}"]
    return found + (["--residual dlcl"] if args.residual == "dlcl" else [])


def options_beyond_stock(args: Namespace) -> dict[str, object]:
    """Return the options in use that other models brought, and that fairseq's own lacks."""
    given = vars(args)
    found = {n: given[n] for n in BROUGHT_OPTIONS if given[n] != getattr(MethodConfig, n)}
    values = {"activation_fn": "swish", "norm_type": RMS_NORM}
    return found | {name: value for name, value in values.items() if given[name] == value}


def beyond_ctranslate2(model: DeepModel) -> Iterator[str]:
    args, decoder = model.args, model.decoder
    for method in flags_beyond_stock(model):
        yield f"CTranslate2 has no {method}"
    if str(args.activation_fn) not in CTRANSLATE2_ACTIVATIONS:
        yield f"CTranslate2 has no --activation-fn {args.activation_fn}"
    if decoder.adaptive_softmax is not None:
        yield "CTranslate2 has no adaptive softmax"
    if decoder.project_out_dim is not None:
        yield "CTranslate2 has no --decoder-output-dim that differs from the decoder's width"
    for name, stack in stacks_of(model).items():
        if len(head_counts(stack.each_layer())) > 1:
            yield (
                f"CTranslate2 needs as many heads in every attention of the {name}, "
                "as --prune-layout even leaves them"
            )
        heads = {tuple(layer.self_attn.head_numbers) for layer in stack.each_layer()}
        if args.relative_buckets and len(heads) > 1:
            yield (
                f"CTranslate2 gives every layer of the {name} the first one's relative positions, "
                "so they cannot keep different heads: prune with --prune-ffn alone"
            )
    if args.no_cross_attention:
        yield "CTranslate2 cannot translate with --no-cross-attention"
