"""The criterion of AWD-LSTM."""

import math
from dataclasses import dataclass

import torch
from fairseq import metrics, utils
from fairseq.criterions import register_criterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion
from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.logging.meters import MetersDict
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_ext.callbacks.meters import Log, total
from fairseq_ext.data.batch import Batch
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.models.awd_lstm import AWD_LSTM
from fairseq_ext.models.flags import broken_rules, option


@dataclass
class AwdLstmLossConfig(FairseqDataclass):
    output_penalty: float = option(2.0, "weight of the dropped output's mean square", at_least=0)
    change_penalty: float = option(
        1.0, "weight of the mean square of the output's change between steps", at_least=0
    )


@register_criterion(AWD_LSTM, dataclass=AwdLstmLossConfig)
class AwdLstmLoss(CrossEntropyCriterion):
    """Training adds a mean(dropout(h_t)^2) + b mean((h_t - h_{t-1})^2) to each token's loss.

    Here h is the last layer's output. The loss in the log is the cross-entropy alone, and
    ``word_ppl`` spreads it over whole words and line ends, as published perplexities do.
    """

    def __init__(self, task: FairseqTask, output_penalty: float, change_penalty: float) -> None:
        super().__init__(task, sentence_avg=False)
        self.flags = AwdLstmLossConfig(output_penalty=output_penalty, change_penalty=change_penalty)
        refuse("cannot train with these flags", broken_rules(self.flags))
        self.counts_a_word: Tensor
        self.register_buffer("counts_a_word", one_in_each_word(task.target_dictionary), False)

    def forward(
        self, model: BaseFairseqModel, sample: Batch, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        output, tokens = model(**sample["net_input"]), sample["ntokens"]
        if not isinstance(output[1], dict) or "dropped_output" not in output[1]:
            raise UserError(f"--criterion {AWD_LSTM} needs --arch {AWD_LSTM}")
        loss, _ = self.compute_loss(model, output, sample, reduce=True)
        sizes = {"ntokens": tokens, "sample_size": tokens, "nsentences": len(sample["target"])}
        log: Log = {
            "loss": loss.detach(),
            "words": self.counts_a_word[sample["target"]].sum(),
            **sizes,
        }
        if self.training:
            loss = loss + tokens * self._penalty(output[1], sample["target"] != self.padding_idx)
        return loss, tokens, log

    @staticmethod
    def reduce_metrics(logging_outputs: list[Log]) -> None:
        CrossEntropyCriterion.reduce_metrics(logging_outputs)
        tokens, words = total(logging_outputs, "ntokens"), total(logging_outputs, "words")
        metrics.log_scalar("_words_a_token", words / tokens, tokens)
        metrics.log_derived("word_ppl", _word_perplexity)

    def _penalty(self, extras: dict[str, Tensor], is_real: Tensor) -> Tensor:
        size = _mean_square(extras["dropped_output"], is_real)
        change = _mean_square(extras["output"].diff(dim=1), is_real[:, 1:])
        return self.flags.output_penalty * size + self.flags.change_penalty * change


def one_in_each_word(dictionary: Dictionary) -> Tensor:
    """Mark the symbols [vocabulary] of which each word has one, and the end of a line."""
    symbols = dictionary.symbols
    if any(symbol.startswith("▁") for symbol in symbols):
        marked = torch.tensor([symbol.startswith("▁") for symbol in symbols])
    else:
        marked = torch.tensor([not symbol.endswith("@@") for symbol in symbols])
    marked[dictionary.eos()], marked[dictionary.pad()] = True, False
    return marked


def _word_perplexity(meters: MetersDict) -> float:
    words_a_token = float(meters["_words_a_token"].avg)
    return utils.get_perplexity(meters["loss"].avg / words_a_token) if words_a_token else math.inf


def _mean_square(x: Tensor, is_real: Tensor) -> Tensor:
    """Average the squares of x [B, T, E] over the positions [B, T] that are no padding."""
    return (x.float().square().mean(-1) * is_real).sum() / is_real.sum().clamp(min=1)
