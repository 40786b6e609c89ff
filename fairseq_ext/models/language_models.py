"""The Transformer with one stack: a decoder predicts the next token, an encoder the masked ones."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderModel, FairseqLanguageModel
from fairseq.models.transformer import TransformerConfig, TransformerModelBase
from torch import Tensor, nn

from fairseq_ext.models.base import DeepModel
from fairseq_ext.models.nesting import at_each_depth
from fairseq_ext.models.residuals import make_norm
from fairseq_ext.nn.decoder import Decoder
from fairseq_ext.nn.encoder import Encoder
from fairseq_ext.nn.output import Head, MaskedHead, through_head


def _embedding(cfg: TransformerConfig, stack: str, dictionary: Dictionary) -> nn.Embedding:
    sizes = getattr(cfg, stack)
    return TransformerModelBase.build_embedding(cfg, dictionary, sizes.embed_dim, sizes.embed_path)


class DeepLanguageModel(DeepModel, FairseqLanguageModel):
    def __init__(self, args: Namespace, dictionary: Dictionary) -> None:
        cfg = TransformerConfig.from_namespace(args)
        cfg.no_cross_attention = True
        cfg.share_decoder_input_output_embed |= cfg.share_all_embeddings
        super().__init__(Decoder(cfg, dictionary, _embedding(cfg, "decoder", dictionary)))
        self.args = args
        self.finish()

    def forward(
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
        return through_head(head, features, self.decoder.output_projection), extra


class DeepMaskedModel(DeepModel, FairseqEncoderModel):
    def __init__(self, args: Namespace, dictionary: Dictionary) -> None:
        cfg = TransformerConfig.from_namespace(args)
        embedding = _embedding(cfg, "encoder", dictionary)
        super().__init__(Encoder(cfg, dictionary, embedding))
        self.args = args
        output = nn.Linear(embedding.embedding_dim, len(dictionary), bias=False)
        nn.init.normal_(output.weight, std=embedding.embedding_dim**-0.5)
        if cfg.share_all_embeddings or cfg.share_decoder_input_output_embed:
            output.weight = embedding.weight
        self.encoder.output_projection = output
        width = embedding.embedding_dim
        self.encoder.head = (
            MaskedHead(width, make_norm(cfg, width)) if args.masked_lm_head else None
        )
        self.finish()

    def forward(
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
        features = self.encoder(src_tokens, pairs=pairs)["encoder_out"][0].transpose(0, 1)
        output = self.encoder.output_projection
        if head is None and masked_tokens is not None:
            features = features[masked_tokens]
        if self.encoder.head is not None:
            features = self.encoder.head(features)
        return output(features) if head is None else through_head(head, features, output), {}

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        logits = net_output[0].float()
        return logits.log_softmax(-1) if log_probs else logits.softmax(-1)
