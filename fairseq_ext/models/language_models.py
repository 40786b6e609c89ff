"""The Transformer with one stack: a decoder predicts the next token, an encoder the masked ones."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fairseq.models import FairseqEncoderModel, FairseqLanguageModel
from torch import Tensor

from fairseq_ext.models.base import DeepModel
from fairseq_ext.models.stacks import Output
from fairseq_ext.nn.gating import at_each_depth
from fairseq_ext.nn.output import Head


class DeepLanguageModel(DeepModel, FairseqLanguageModel):
    def forward(  # type: ignore[override]
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        pairs: Sequence[str] | None = None,
        head: Head | None = None,
        depths: Sequence[int] | None = None,
        **decoder_options: Any,
    ) -> Any:
        """Map tokens [B, T] to the next token's logits [B, T, vocabulary] and extras."""
        if depths is not None:
            run = partial(self.forward, src_tokens, src_lengths, pairs, head, **decoder_options)
            return at_each_depth(self, depths, run)
        if head is None:
            return self.decoder(src_tokens, {"pairs": pairs}, **decoder_options)
        features, extra = self.decoder(src_tokens, {"pairs": pairs}, features_only=True)
        return self.decoder.through(head, features), extra


class DeepMaskedModel(DeepModel, FairseqEncoderModel):
    def forward(  # type: ignore[override]
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        pairs: Sequence[str] | None = None,
        head: Head | None = None,
        masked_tokens: Tensor | None = None,
        depths: Sequence[int] | None = None,
    ) -> Any:
        """Map tokens [B, T] to logits [B, T, vocabulary], or to those of the `masked_tokens`."""
        if depths is not None:
            run = partial(self.forward, src_tokens, src_lengths, pairs, head, masked_tokens)
            return at_each_depth(self, depths, run)
        encoder, states = self.encoder, self.encoder.encode(src_tokens, pairs).states
        if head is not None:
            return encoder.through(head, encoder.features(states)), {}
        states = states if masked_tokens is None else states[masked_tokens]
        return encoder.logits(encoder.features(states)), {}

    def get_normalized_probs(
        self, net_output: Output, log_probs: bool, sample: object = None
    ) -> Tensor:
        logits = net_output[0].float()
        return logits.log_softmax(-1) if log_probs else logits.softmax(-1)
