"""Ensembles for fairseq's search that keep the language tokens out of a translation."""

from collections.abc import Iterator
from typing import Any

import torch
from fairseq.models import BaseFairseqModel
from fairseq.sequence_generator import EnsembleModel, EnsembleModelWithAlignment
from torch import Tensor
from torch.nn.functional import pad

from fairseq_ext.data.batch import NetInput
from fairseq_ext.data.vocabulary import mark_languages
from fairseq_ext.decoding.ensemble import mean_log_probs
from fairseq_ext.formats.description import Description
from fairseq_ext.models.base import DeepModel

Record = dict[str, Any]
"""fairseq hands encoder outputs, states and hypotheses around as such."""


class WordsOnlyEnsemble(EnsembleModelWithAlignment):
    """Predicts among the first `words` symbols, as if the language tokens after them were gone.

    An export has no language tokens, and must score as its source does.
    """

    def __init__(self, models: list[BaseFairseqModel], words: int) -> None:
        super().__init__(models)
        self.words = words

    def forward_decoder(
        self,
        tokens: Tensor,
        encoder_outs: list[Record],
        incremental_states: list[Record],
        temperature: float = 1.0,
    ) -> tuple[Tensor, Tensor | None]:
        scores, attention = super().forward_decoder(
            tokens, encoder_outs, incremental_states, temperature
        )
        scores[:, self.words :] = -torch.inf
        return scores.log_softmax(-1), attention


class MixedEnsemble(WordsOnlyEnsemble):
    """Its models have the same words, but each marks the languages in its own way, if at all."""

    def __init__(self, members: dict[BaseFairseqModel, Description], symbols: int) -> None:
        """`symbols` is the size of the vocabulary that the search expects."""
        self.descriptions = list(members.values())
        super().__init__(list(members), len(self.descriptions[0].target_words))
        self.alone = [EnsembleModel([model]) for model in members]
        self.symbols = symbols
        self.pair = self.descriptions[0].pairs[0]
        """Set this to the pair that is to be translated."""

    def forward_encoder(self, net_input: NetInput) -> list[Record]:
        members = zip(self.models, self.inputs(net_input), strict=True)
        return [model.encoder.forward_torchscript(inputs) for model, inputs in members]

    def inputs(self, net_input: NetInput) -> Iterator[NetInput]:
        """Yield the sources as each model expects them."""
        tokens = net_input["src_tokens"]
        for model, own in zip(self.models, self.descriptions, strict=True):
            marked = mark_languages(tokens, own, "encoder", [self.pair])
            inputs = NetInput(src_tokens=marked, src_lengths=net_input["src_lengths"])
            if isinstance(model, DeepModel):
                inputs["pairs"] = [str(self.pair)] * len(tokens)
            yield inputs

    def starts(self) -> list[int]:
        """List the token that each model's decoder starts from."""
        owns = self.descriptions
        return [own.symbols("decoder").index(own.decoder_start(self.pair)) for own in owns]

    def forward_decoder(
        self,
        tokens: Tensor,
        encoder_outs: list[Record],
        incremental_states: list[Record],
        temperature: float = 1.0,
    ) -> tuple[Tensor, Tensor | None]:
        predictions, attentions = [], []
        members = zip(self.alone, self.descriptions, encoder_outs, incremental_states, strict=True)
        for model, own, encoded, state in members:
            marked = mark_languages(tokens, own, "decoder", [self.pair])
            log_probs, attention = model.forward_decoder(marked, [encoded], [state], temperature)
            predictions.append(log_probs)
            attentions += [] if attention is None else [attention]
        mean = mean_log_probs(predictions, self.words)
        padded = pad(mean, (0, self.symbols - self.words), value=-torch.inf)
        return padded, torch.stack(attentions).mean(0) if attentions else None


def empty_hypothesis(like: Record) -> Record:
    """Return the translation of a blank line, in the form of another hypothesis."""
    attention = like["attention"]
    return {
        "tokens": like["tokens"][-1:],
        "score": torch.zeros(()),
        "positional_scores": torch.zeros(1),
        "attention": attention[:, -1:] if attention.dim() == 2 else attention,
        "alignment": [],
    }
