"""The priors towards which the KL term pulls the gates."""

from collections.abc import Callable

from torch import Tensor

from fairseq_ext.methods.depth.losses import aggregated_prior, beta_prior
from fairseq_ext.methods.registry import Registry

__all__ = ["register_prior"]

Prior = Callable[[Tensor, float, float], Tensor | float]
"""Given the logits [rows, layers], --prior-a and --prior-b, it returns the prior's logit."""

PRIORS: Registry[Prior] = Registry("prior")
register_prior = PRIORS.register

register_prior("uniform")(lambda logits, a, b: 0.0)
register_prior("beta")(lambda logits, a, b: beta_prior(a, b))
register_prior("agged_posterior")(lambda logits, a, b: aggregated_prior(logits))
