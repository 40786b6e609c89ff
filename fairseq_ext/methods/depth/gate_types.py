"""The distribution from which gates are drawn while they learn."""

import torch
from torch import Tensor

from fairseq_ext.methods.registry import Registry

__all__ = ["GateType", "register_gate"]


class GateType:
    """A gate is relax(perturb(a), tau), which here is sigmoid((a + logistic noise) / tau).

    A subclass may replace either half. Both work on each element of a tensor by itself.
    """

    def perturb(self, logits: Tensor) -> Tensor:
        """Add noise to the logits. A layer is open where the result is above 0."""
        return logits + torch.logit(torch.rand_like(logits), eps=1e-7)

    def relax(self, scores: Tensor, tau: float) -> Tensor:
        """Map scores to gates from 0 to 1, as a smooth form of the step at 0."""
        return torch.sigmoid(scores / tau)


GATE_TYPES: Registry[type[GateType]] = Registry("gate")
register_gate = GATE_TYPES.register
register_gate("logistic")(GateType)

LOGISTIC = GateType()
