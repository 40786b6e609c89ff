"""The output layer and its label-smoothed loss in one step, a few rows at a time."""

import math
from typing import Any

import torch
from torch import Tensor

_LOGITS_AT_ONCE = 2**21  # they stay in a CPU's cache
_LOGITS_AT_ONCE_ON_A_DEVICE = 2**25  # there, each further chunk costs launches
_MIN_ROWS = 256  # fewer would starve the matrix product of a large vocabulary
_MAX_ROWS = 2048  # a sum over more might overflow fp16, whatever the loss scale
_FP16_HEADROOM = 256.0  # stands in for the loss scale, so that small probabilities survive


def projected_cross_entropy(
    features: Tensor, weight: Tensor, targets: Tensor, smoothing: float, padding: int = -1
) -> tuple[Tensor, Tensor]:
    """Return the summed smoothed loss and negative log-likelihood of features @ weight.T.

    As in fairseq, the target gets 1 - `smoothing` and the other words share the rest. A target
    that is `padding` counts for nothing. The [tokens, vocabulary] logits are never held whole.
    Only the first result has a gradient. In half precision, only the matrix products are half.

    The features are [tokens, width], the weight is [vocabulary, width], the targets are [tokens].
    """
    with_gradient = torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)
    device = features.device.type
    is_autocast = torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if is_autocast else weight.dtype
    with torch.autocast(device, enabled=False):
        return _ProjectedCrossEntropy.apply(
            features.to(dtype), weight.to(dtype), targets, smoothing, padding, with_gradient
        )


class _ProjectedCrossEntropy(torch.autograd.Function):
    """dL/dlogits = softmax - smoothed target, so the gradients are taken while a chunk is hot."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        targets: Tensor,
        smoothing: float,
        padding: int,
        with_gradient: bool,
    ) -> tuple[Tensor, Tensor]:
        vocabulary, wide = len(weight), torch.promote_types(weight.dtype, torch.float32)
        each_word = smoothing / (vocabulary - 1)
        target_extra = 1 - smoothing - each_word
        ctx.headroom = _FP16_HEADROOM if weight.dtype == torch.float16 else 1.0
        at_once = _LOGITS_AT_ONCE if features.is_cpu else _LOGITS_AT_ONCE_ON_A_DEVICE
        step = min(max(_MIN_ROWS, at_once // vocabulary), _MAX_ROWS)
        counts = (targets != padding).to(wide)[:, None]
        chunks = (each.split(step) for each in (features, targets[:, None], counts * ctx.headroom))

        nll, nll_of_all_words, features_grads = [], [], []
        weight_grad = torch.zeros_like(weight, dtype=wide) if with_gradient else weight
        for rows, target, scale in zip(*chunks, strict=True):
            logits = (rows @ weight.T).to(wide)
            logits -= logits.amax(1, keepdim=True)
            of_target, of_all_words = logits.gather(1, target), logits.sum(1, keepdim=True)
            # On AMD's processors, exp2 takes a quarter of exp's time.
            total = logits.mul_(math.log2(math.e)).exp2_().sum(1, keepdim=True)
            log_total = total.log()
            nll.append(log_total - of_target)
            nll_of_all_words.append(vocabulary * log_total - of_all_words)
            if with_gradient:
                # The target comes off before any rounding, as the difference may be tiny.
                slopes = logits.mul_(scale / total).sub_(scale, alpha=each_word)
                slopes = slopes.scatter_add_(1, target, scale * -target_extra).to(weight.dtype)
                features_grads.append(slopes @ weight)
                if weight.dtype == wide:
                    weight_grad.addmm_(slopes.T, rows)
                else:
                    weight_grad += slopes.T @ (rows / ctx.headroom)
        if with_gradient:
            ctx.save_for_backward(torch.cat(features_grads), weight_grad)

        summed, smoothed = ((torch.cat(each) * counts).sum() for each in (nll, nll_of_all_words))
        ctx.mark_non_differentiable(summed)
        return target_extra * summed + each_word * smoothed, summed

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        """autograd rounds these to half, so too great a loss scale overflows as it should."""
        features_grad, weight_grad = ctx.saved_tensors
        features_grad = features_grad.to(weight_grad.dtype) * (incoming[0] / ctx.headroom)
        return features_grad, weight_grad * incoming[0], None, None, None, None
