"""fairseq's Adam through torch's fused kernel: one pass over memory, where fairseq makes seven."""

import math
from collections import defaultdict
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer
from fairseq.optim.adam import Adam, FairseqAdam
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.optim.fp16_optimizer import FP16Optimizer
from torch.optim.adamw import adamw


def can_fuse(optimizer: FairseqOptimizer) -> bool:
    """Plain ``--optimizer adam`` can be fused, if it steps fp32 weights or fp32 masters of them."""
    is_wrapped = type(optimizer) in (FP16Optimizer, AMPOptimizer)
    return (
        type(optimizer.fp32_optimizer if is_wrapped else optimizer) is FairseqAdam
        and type(optimizer.optimizer) is Adam
        and not any(group["amsgrad"] for group in optimizer.param_groups)
        and all(p.dtype == torch.float32 and not p.is_xla for p in optimizer.params)
    )


def fused_step(optimizer: FairseqOptimizer) -> None:
    """Gives the result of ``optimizer.step()``, to rounding, and keeps its state in its format.

    Only the innermost step is replaced, so half precision unscales, skips and copies as ever.
    """
    adam = optimizer.optimizer
    adam.step = lambda closure=None: [adam_step(adam, g, g["params"]) for g in adam.param_groups]
    try:
        optimizer.step()
    finally:
        del adam.step


@torch.no_grad()
def adam_step(adam: Adam, group: dict[str, Any], chosen: list[Any]) -> None:
    """Step the `chosen` parameters of a `group`."""
    states = adam.state
    by_step = defaultdict(list)  # a skipped layer falls behind
    for parameter in chosen:
        if parameter.grad is not None:
            state = states[parameter]
            if not state:
                moments = ("exp_avg", "exp_avg_sq")
                state.update({name: torch.zeros_like(parameter) for name in moments}, step=0)
            state["step"] += 1
            by_step[state["step"]].append(parameter)
    beta1, beta2 = group["betas"]
    for step, parameters in by_step.items():
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            [states[parameter]["exp_avg"] for parameter in parameters],
            [states[parameter]["exp_avg_sq"] for parameter in parameters],
            [],
            list(torch.full((len(parameters),), step - 1.0, device=parameters[0].device)),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            # fairseq adds epsilon before the bias correction, and torch after it.
            eps=group["eps"] / math.sqrt(1 - beta2**step),
        )
