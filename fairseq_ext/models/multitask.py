"""The model of ``ext_multitask``: a network for each domain, side by side."""

from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from fairseq.tasks import FairseqTask
from torch import Tensor


@register_model("multitask", dataclass=FairseqDataclass)
class MultitaskModel(BaseFairseqModel):
    @classmethod
    def build_model(cls, cfg: FairseqDataclass, task: FairseqTask) -> "MultitaskModel":
        model = cls()
        for name, network in task.networks().items():
            model.add_module(name, network)
        return model

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        """Return the output of each domain that has an input."""
        return {name: getattr(self, name)(batch) for name, batch in inputs.items()}
