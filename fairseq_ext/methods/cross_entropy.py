"""The output layer and its label-smoothed loss in one step, a few rows at a time."""

from typing import Any

import torch
from torch import Tensor

_LOGITS_AT_ONCE = 2**21
_MIN_ROWS = 256  # fewer would starve the matrix product of a large vocabulary


def projected_cross_entropy(
    features: Tensor, weight: Tensor, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return the summed smoothed loss and negative log-likelihood of features @ weight.T.

    As in fairseq, the target gets 1 - `smoothing` and the other words share the rest. The
    [tokens, vocabulary] logits are never held whole. Only the first result has a gradient.

    The features are [tokens, width], the weight is [vocabulary, width], the targets are [tokens].
    """
    with_gradient = torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)
    return _ProjectedCrossEntropy.apply(features, weight, targets, smoothing, with_gradient)


class _ProjectedCrossEntropy(torch.autograd.Function):
    """dL/dlogits = softmax - smoothed target, so the gradients are taken while a chunk is hot."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        targets: Tensor,
        smoothing: float,
        with_gradient: bool,
    ) -> tuple[Tensor, Tensor]:
        vocabulary = len(weight)
        each_word = smoothing / (vocabulary - 1)
        target_extra = 1 - smoothing - each_word
        target_rows, row_sum = weight[targets], weight.sum(0)
        if with_gradient:
            features_grad = -target_extra * target_rows - each_word * row_sum
            weight_grad = (-each_word * features.sum(0)).repeat(vocabulary, 1)
            weight_grad.index_add_(0, targets, features, alpha=-target_extra)
            ctx.save_for_backward(features_grad, weight_grad)

        log_partition = features.new_empty(len(features))
        step = max(_MIN_ROWS, _LOGITS_AT_ONCE // vocabulary)
        for start in range(0, len(features), step):
            rows = slice(start, start + step)
            logits = features[rows] @ weight.T
            peak = logits.amax(1, keepdim=True)
            odds = logits.sub_(peak).exp_()
            total = odds.sum(1, keepdim=True)
            log_partition[rows] = (peak + total.log()).squeeze(1)
            if with_gradient:
                features_grad[rows] += (odds @ weight) / total
                weight_grad.addmm_(odds.T, features[rows] / total)

        nll = (log_partition - (features * target_rows).sum(1)).sum()
        nll_of_all_words = (vocabulary * log_partition - features @ row_sum).sum()
        ctx.mark_non_differentiable(nll)
        return target_extra * nll + each_word * nll_of_all_words, nll

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        features_grad, weight_grad = ctx.saved_tensors
        return features_grad * incoming[0], weight_grad * incoming[0], None, None, None
