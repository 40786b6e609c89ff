"""The flags that our Transformer adds to fairseq's."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass

from fairseq_ext.methods.norms import NORMS
from fairseq_ext.methods.residuals import RESIDUALS
from fairseq_ext.models.flags import option

STACKS = ("encoder", "decoder")
ROW_OWNERS = ("pair", "source", "target")

# Stock options that need fairseq's own layers.
UNSUPPORTED = (
    "quant_noise_pq",
    "quant_noise_scalar",
    "cross_self_attention",
    "base_layers",
    "encoder_xformers_att_config",
    "decoder_xformers_att_config",
)

# Copies that a stock encoder layer keeps for a fused path, which would bypass the gates.
STOCK_DUPLICATES = tuple(
    f"{matrix}_{kind}"
    for matrix in ("in_proj", "out_proj", "fc1", "fc2")
    for kind in ("weight", "bias")
)


@dataclass
class MethodConfig(FairseqDataclass):
    # It only sets each stack's --normalize-before, and those are what a resumed run must keep.
    post_norm: bool = option(
        False, "normalise after each branch, as --arch transformer does", may_change=True
    )
    norm_type: Optional[str] = option(
        None, "default: layernorm, and none under Fixup", choices=NORMS
    )
    norm_scope: str = option(
        "all", "use --norm-type everywhere, or at the stacks' ends", choices=("all", "final")
    )
    adanorm_scale: float = option(1.0, "AdaNorm's C", above=0)
    adanorm_k: float = option(0.1, "AdaNorm's k")
    norm_eps: float = option(1e-5, "what each norm adds to the variance", above=0)
    residual: str = option("plain", "how layers add up", choices=RESIDUALS)
    encoder_deepnorm_alpha: Optional[float] = option(None, "default: by the model's depth")
    decoder_deepnorm_alpha: Optional[float] = option(None, "default: by the model's depth")
    sinusoids: str = option(
        "fairseq", "whose frequencies fixed positions have", choices=("fairseq", "marian")
    )
    output_bias: bool = option(False, "add a bias to the logits, as Marian and RoBERTa do")
    masked_lm_head: bool = option(
        False, "put RoBERTa's dense layer and norm before a masked model's output layer"
    )
    relative_buckets: Optional[int] = option(
        None, "replace positions by T5's bias on attention, with so many buckets", at_least=4
    )
    relative_distance: int = option(
        128, "the greatest distance that those buckets tell apart", needs="relative_buckets"
    )
    head_width: Optional[int] = option(None, "default: the width over the heads", at_least=1)
    attention_scale: Optional[float] = option(None, "default: 1 / sqrt(head width)", above=0)
    no_biases: bool = option(False, "give attention and the feed-forward blocks no biases")
    ffn_glu: bool = option(False, "multiply the feed-forward units by a second projection")
    scale_output: bool = option(False, "divide the decoder's output by the root of its width")
    shun_padding: bool = option(False, "give the padding no probability, without a learned bias")
    share_input_embeddings: bool = option(
        False, "let both stacks read one table, apart from the output layer"
    )


# Other families brought these, and fairseq's own Transformer computes only their defaults.
BROUGHT_OPTIONS = (
    "norm_eps",
    "sinusoids",
    "output_bias",
    "masked_lm_head",
    "relative_buckets",
    "relative_distance",
    "head_width",
    "attention_scale",
    "no_biases",
    "ffn_glu",
    "scale_output",
    "shun_padding",
    "share_input_embeddings",
)


MODEL_FLAGS: list[type[FairseqDataclass]] = [MethodConfig]
"""All flags of the model that are ours. A callback that shapes the model adds its own."""
