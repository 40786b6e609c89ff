"""AdaNorm and its family (Xu, Sun, Zhang, Zhao and Lin, 2019).

All start from y = (x - mean) / sigma over a token's features, with sigma = sqrt(variance + eps).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, rms_norm

from fairseq_ext.methods.registry import Registry

__all__ = ["Norm", "NormSettings", "register_norm"]

NORM_TYPES = ("layernorm", "none", "simple", "detach_mean", "detach_variance", "detach", "adanorm")
RMS_NORM = "rmsnorm"

_SAFE_TO_SQUARE = 2.0**40


@dataclass(frozen=True)
class NormSettings:
    """What a registered norm is built from. `scale` and `k` are AdaNorm's C and k."""

    width: int
    scale: float = 1.0
    k: float = 0.1
    eps: float = 1e-5


NORMS: Registry[Callable[[NormSettings], nn.Module]] = Registry("norm")
register_norm = NORMS.register


class Norm(nn.Module):
    """Normalises [..., width] over its last axis, keeping no fp32 copy in half precision.

    ==================  ===================  ==============================
    kind                output               held constant in backward
    ==================  ===================  ==============================
    layernorm           gain * y + bias
    none                x
    simple              y
    detach_mean         y                    the mean
    detach_variance     y                    sigma
    detach              y                    both
    adanorm             C * (1 - k * y) * y  the factor C * (1 - k * y)
    ==================  ===================  ==============================
    """

    def __init__(
        self, kind: str, width: int, scale: float = 1.0, k: float = 0.1, eps: float = 1e-5
    ) -> None:
        super().__init__()
        if kind not in NORM_TYPES:
            raise ValueError(f"the norm is one of {', '.join(NORM_TYPES)}, not {kind}")
        self.kind, self.width, self.scale, self.k, self.eps = kind, width, scale, k, eps
        if kind == "layernorm":
            self.weight = nn.Parameter(torch.ones(width))
            self.bias = nn.Parameter(torch.zeros(width))

    @property
    def is_layer_norm_at_inference(self) -> bool:
        return self.kind not in ("none", "adanorm")

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "none":
            return x
        if x.dtype == torch.bfloat16:
            # Its range is fp32's, so its squares can overflow; y does not depend on the scale.
            with torch.no_grad():
                excess = x.abs().amax(-1, keepdim=True).div_(_SAFE_TO_SQUARE).clamp_(min=1)
            x = x / excess
        return self._normalise(x).to(x.dtype)

    def _normalise(self, x: Tensor) -> Tensor:
        """torch's kernel takes the mean and the variance in fp32, whatever it is given."""
        if self.kind == "layernorm":
            return layer_norm(x, (self.width,), self.weight.to(x), self.bias.to(x), self.eps)
        if self.kind in ("simple", "adanorm"):
            y = layer_norm(x, (self.width,), eps=self.eps)
            if self.kind == "simple":
                return y
            return torch.rsub(y.detach(), self.scale, alpha=self.scale * self.k) * y
        return _PartlyDetached.apply(x, self.eps, self.kind)

    def extra_repr(self) -> str:
        return self.kind + (f", C={self.scale}, k={self.k}" if self.kind == "adanorm" else "")


class _PartlyDetached(torch.autograd.Function):
    """dL/dx = (g - mean(g) - y * mean(g * y)) / sigma, less the term of what is held constant."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float, kind: str) -> Tensor:
        y, _, inverse_sigma = torch.native_layer_norm(x, x.shape[-1:], None, None, eps)
        ctx.kind = kind
        ctx.save_for_backward(y, inverse_sigma)
        return y

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, None, None]:
        y, inverse_sigma = ctx.saved_tensors
        g = incoming[0].to(torch.promote_types(y.dtype, torch.float32))
        if ctx.kind == "detach_variance":
            g = g - g.mean(-1, keepdim=True)
        elif ctx.kind == "detach_mean":
            g = g - y * (g * y).mean(-1, keepdim=True)
        return g * inverse_sigma, None, None


class RmsNorm(nn.Module):
    """Maps x to gain * x / sqrt(mean(x^2) + eps), in fp32 at least (Zhang and Sennrich, 2019)."""

    def __init__(self, settings: NormSettings) -> None:
        super().__init__()
        self.eps = settings.eps
        self.weight = nn.Parameter(torch.ones(settings.width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return rms_norm(wide, x.shape[-1:], self.weight.to(wide), self.eps).to(x.dtype)


def _build(kind: str, settings: NormSettings) -> Norm:
    return Norm(kind, settings.width, settings.scale, settings.k, settings.eps)


for _kind in NORM_TYPES:
    register_norm(_kind)(partial(_build, _kind))
register_norm(RMS_NORM)(RmsNorm)
