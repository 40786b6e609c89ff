"""The criterion of ``ext_multitask``."""

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_ext.callbacks.meters import Log
from fairseq_ext.data.steps import DomainBatches


@register_criterion("multitask", dataclass=FairseqDataclass)
class MultitaskCriterion(FairseqCriterion):
    """The loss is the sum of the domains' mean losses."""

    def forward(
        self, model: BaseFairseqModel, sample: DomainBatches, reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        outputs, losses = model(**sample["net_input"]), []
        # Workers must all log the same keys, also for a domain that has run out.
        zero = next(model.parameters()).new_zeros((), dtype=torch.float32)
        blank = {"count": 0, "loss": zero, "score": zero}
        log = {f"{name}/{key}": blank[key] for name in self.task.domains for key in blank}
        for name, output in outputs.items():
            domain, targets = self.task.domains[name], sample["target"][name]
            losses.append(domain.loss(output.float(), targets))
            log[f"{name}/count"] = len(targets)
            log[f"{name}/loss"] = len(targets) * losses[-1].detach()
            log[f"{name}/score"] = len(targets) * domain.score(output.detach().float(), targets)
        loss, examples = torch.stack(losses).sum(), sum(map(len, sample["target"].values()))
        return (
            loss,
            1,
            {**log, "loss": loss.detach().clone(), "sample_size": 1, "nsentences": examples},
        )

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
