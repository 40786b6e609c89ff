"""Everything that a Transformer is built from."""

from dataclasses import dataclass

from torch import nn

from fairseq_ext.methods.norms import NORMS, NormSettings
from fairseq_ext.methods.residuals import Shift


@dataclass(frozen=True, kw_only=True)
class OutputConfig:
    """The layer that turns a stack's features into logits."""

    width: int
    """A decoder of another width projects its features to this one."""
    is_tied: bool = False
    """If set, the matrix is the stack's own table of embeddings."""
    has_bias: bool = False
    shuns_padding: bool = False
    """If set, a layer without a learned bias has a constant one, which rules out the padding."""
    scale: float = 1.0
    """A decoder multiplies its features by this."""
    has_masked_head: bool = False
    """If set, an encoder first applies RoBERTa's dense layer and norm."""


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """An encoder or a decoder as it is built. Pruning later changes the modules, and not this."""

    words: int
    layers: int
    width: int
    heads: int
    head_width: int
    """The heads together need not be as wide as the stack."""
    ffn_width: int
    memory_width: int | None = None
    """The layers attend to a source of this width, if it is given."""
    output: OutputConfig | None = None
    padding_index: int = 1
    max_positions: int = 1024
    taken_layers: tuple[int, ...] = ()
    """If the stack is to load a part of a deeper one, these are its layers' numbers there."""

    # Each of these names an entry in the table of its kind.
    positions: str = "sinusoids"
    feed_forward: str = "plain"
    activation: str = "relu"
    norm: str = "layernorm"
    final_norm: str | None = "layernorm"
    """This is the norm at the stack's end, if there is one."""
    residual: str = "plain"

    normalize_before: bool = True
    """A branch's norm comes before the branch if this is set, and else after the residual sum."""
    normalizes_embeddings: bool = False
    scales_embeddings: bool = True
    """If set, embeddings are multiplied by the square root of the width."""
    has_biases: bool = True
    """This applies to the matrices of attention and of the feed-forward blocks."""
    attention_scale: float | None = None
    """Attention multiplies its scores by this, which is by default 1 / sqrt(head_width)."""
    relative_buckets: int = 32
    relative_distance: int = 128
    """Relative positions tell distances apart up to this one."""
    norm_eps: float = 1e-5
    adanorm_scale: float = 1.0
    adanorm_k: float = 0.1
    deepnorm_alpha: float | None = None
    """By default it follows from the model's depth."""

    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    layerdrop: float = 0.0
    """Training skips each layer with this probability."""
    gates_by: str = "pair"
    """A row of gates belongs to a ``pair``, a ``source`` language or a ``target`` language."""
    recomputes_activations: bool = False
    """If set, training keeps only each layer's input, and runs the layer again in backward."""
    offloads_activations: bool = False
    """If set as well, those inputs wait in the host's memory."""

    def make_norm(self, kind: str | None = None) -> nn.Module:
        """Build a norm, by default the layers' `kind`. Fixup has a shift in each norm's place."""
        if self.residual == "fixup":
            return Shift()
        settings = NormSettings(self.width, self.adanorm_scale, self.adanorm_k, self.norm_eps)
        return NORMS[kind or self.norm](settings)


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """A translation model has both stacks, of which the decoder has an `output`.

    A language model has only the decoder, and a masked model only the encoder.
    """

    encoder: StackConfig | None = None
    decoder: StackConfig | None = None
    shares_embeddings: bool = False
    """If set, both stacks read one table."""
