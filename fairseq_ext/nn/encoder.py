"""The encoder, and what it hands to the decoder."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from fairseq_ext.methods.depth.routing import summarise
from fairseq_ext.nn.attention import attention_bias
from fairseq_ext.nn.config import StackConfig
from fairseq_ext.nn.layer import Context
from fairseq_ext.nn.output import MaskedHead, output_layer
from fairseq_ext.nn.stack import Stack


class Encoded(NamedTuple):
    """A batch of source sentences as the encoder has read them."""

    states: Tensor
    """The shape is [B, S, C]."""
    padding: Tensor
    """It is true where a token is padding, and has the shape [B, S]."""
    pairs: Sequence[str] | None = None
    """This is each sentence's pair, as in ``en-es``."""
    embedded: Tensor | None = None
    """These are the scaled embeddings [B, S, C], without positions."""
    layers: Sequence[Tensor] = ()
    """On request, this holds the first layer's input and then each layer's output."""

    def summaries(self) -> Tensor:
        """Return the mean of each sentence's states, as [B, C]."""
        return summarise(self.states, self.padding)


class Encoder(Stack):
    def __init__(self, config: StackConfig, embed_tokens: nn.Embedding) -> None:
        super().__init__(config, embed_tokens)
        self._add_history()
        self.head: MaskedHead | None = None
        if output := config.output:  # a masked model, which draws a matrix even if it ties it
            self.output_projection = output_layer(output, embed_tokens, always_draws=True)
            if output.has_masked_head:
                self.head = MaskedHead(config.width, config.make_norm())
        self.on_pairs: Callable[[Sequence[str]], None] | None = None
        """A method may set this, to be told each batch's pairs before any weight is read."""

    def encode(
        self,
        tokens: Tensor,
        pairs: Sequence[str] | None = None,
        *,
        embeddings: Tensor | None = None,
        keeps_layers: bool = False,
    ) -> Encoded:
        """Read `tokens` [B, S], or in their place the `embeddings` [B, S, C]."""
        if self.on_pairs is not None:
            self.on_pairs(pairs or ())
        padding, places = tokens == self.padding_idx, range(tokens.size(1))
        embeddings = self.embed_tokens(tokens) if embeddings is None else embeddings
        embedded = embeddings * self.embed_scale
        first = x = self._place(embedded, tokens).masked_fill(padding[..., None], 0)
        bias = attention_bias(padding[:, None, None], x.dtype)
        context = Context(self_bias=self.embed_positions.bias_attention(bias, places, places))
        layers = [first] if keeps_layers else []
        for x in self.run_layers(first, context, pairs):
            if keeps_layers:
                layers.append(x)
        return Encoded(self._normalize(x), padding, pairs, embedded, layers)

    def features(self, states: Tensor) -> Tensor:
        """Map a masked model's `states` [..., C] to the input of its output layer."""
        return states if self.head is None else self.head(states)
