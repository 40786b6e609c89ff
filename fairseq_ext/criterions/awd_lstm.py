"""The criterion of AWD-LSTM."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from torch import Tensor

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

    Here h is the last layer's output. The loss in the log is the cross-entropy alone.
    """

    def __init__(self, task: FairseqTask, output_penalty: float, change_penalty: float) -> None:
        super().__init__(task, sentence_avg=False)
        self.flags = AwdLstmLossConfig(output_penalty=output_penalty, change_penalty=change_penalty)
        refuse("cannot train with these flags", broken_rules(self.flags))

    def forward(
        self, model: BaseFairseqModel, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        output, tokens = model(**sample["net_input"]), sample["ntokens"]
        if not isinstance(output[1], dict) or "dropped_output" not in output[1]:
            raise UserError(f"--criterion {AWD_LSTM} needs --arch {AWD_LSTM}")
        loss, _ = self.compute_loss(model, output, sample, reduce=True)
        sizes = {"ntokens": tokens, "sample_size": tokens, "nsentences": len(sample["target"])}
        log = {"loss": loss.detach(), **sizes}
        if self.training:
            loss = loss + tokens * self._penalty(output[1], sample["target"] != self.padding_idx)
        return loss, tokens, log

    def _penalty(self, extras: dict[str, Tensor], is_real: Tensor) -> Tensor:
        size = _mean_square(extras["dropped_output"], is_real)
        change = _mean_square(extras["output"].diff(dim=1), is_real[:, 1:])
        return self.flags.output_penalty * size + self.flags.change_penalty * change


def _mean_square(x: Tensor, is_real: Tensor) -> Tensor:
    """Average the squares of x [B, T, E] over the positions [B, T] that are no padding."""
    return (x.float().square().mean(-1) * is_real).sum() / is_real.sum().clamp(min=1)
