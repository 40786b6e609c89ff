"""The whole model."""

from collections.abc import Sequence

from torch import Tensor, nn

from fairseq_ext.nn.config import StackConfig, TransformerConfig
from fairseq_ext.nn.decoder import Decoder
from fairseq_ext.nn.embeddings import word_table
from fairseq_ext.nn.encoder import Encoder
from fairseq_ext.nn.residuals import initialise_residuals
from fairseq_ext.nn.stack import Stack


class Transformer(nn.Module):
    """It has the attribute `encoder`, or `decoder`, only if its `config` has that stack."""

    def __init__(self, config: TransformerConfig) -> None:
        nn.Module.__init__(self)  # not super(), so that a subclass can have a base of fairseq's
        self.config = config
        configs = [each for each in (config.encoder, config.decoder) if each is not None]
        tables = list(map(word_table, configs[:1] if config.shares_embeddings else configs))
        if config.encoder is not None:
            self.encoder = self._make_encoder(config.encoder, tables[0])
        if config.decoder is not None:
            self.decoder = self._make_decoder(config.decoder, tables[-1])
        initialise_residuals(self.stacks())

    def _make_encoder(self, config: StackConfig, table: nn.Embedding) -> Encoder:
        return Encoder(config, table)

    def _make_decoder(self, config: StackConfig, table: nn.Embedding) -> Decoder:
        return Decoder(config, table)

    def stacks(self) -> dict[str, Stack]:
        return {name: each for name, each in self.named_children() if isinstance(each, Stack)}

    def forward(
        self,
        source: Tensor | None = None,
        target: Tensor | None = None,
        pairs: Sequence[str] | None = None,
    ) -> Tensor:
        """Return the logits [B, T, V] of the word after each token of `target` [B, T].

        A masked model takes only a `source` [B, S], and scores the word at each of its positions.
        `pairs` names each sentence's pair, as in ``en-es``, for the gates.
        """
        encoded = None if source is None else self.encoder.encode(source, pairs)
        if target is not None:
            return self.decoder.logits(self.decoder.decode(target, encoded, pairs).features)
        assert encoded is not None
        return self.encoder.logits(self.encoder.features(encoded.states))
