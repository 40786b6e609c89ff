"""Fits the norms and residual schemes to fairseq's flags and to our layers."""

from argparse import Namespace
from typing import TYPE_CHECKING

import torch
from fairseq.models.transformer import TransformerConfig
from torch import nn

from fairseq_ext.methods.norms import NORMS, NormSettings
from fairseq_ext.methods.residuals import DeepNorm, FixupGains, Shift

if TYPE_CHECKING:
    from fairseq_ext.nn.stack import Stack


def make_norm(cfg: TransformerConfig, width: int, final: bool = False) -> nn.Module:
    """`final` is the norm at a stack's end. Fixup has a shift wherever the others have a norm."""
    if cfg.residual == "fixup":
        return Shift()
    kind = cfg.norm_type if final or cfg.norm_scope == "all" else "layernorm"
    return NORMS[kind](
        NormSettings(width=width, scale=cfg.adanorm_scale, k=cfg.adanorm_k, eps=cfg.norm_eps)
    )


@torch.no_grad()
def initialise_residuals(stacks: dict[str, "Stack"], args: Namespace) -> None:
    """Both schemes depend on the depth of the whole model."""
    depths = [len(stacks[name].layers) if name in stacks else 0 for name in ("encoder", "decoder")]
    branches = sum(
        len(layer.branches()) for stack in stacks.values() for layer in stack.each_layer()
    )
    for name, stack in stacks.items():
        if args.residual == "fixup":
            _initialise_fixup(stack, FixupGains.for_branches(branches))
        elif args.residual == "deepnorm":
            alpha, beta = DeepNorm.for_stack(name, *depths)
            # Kept with the flags, so that it outlives a pruning of the layers.
            alpha = getattr(args, f"{name}_deepnorm_alpha") or alpha
            setattr(args, f"{name}_deepnorm_alpha", alpha)
            _initialise_deepnorm(stack, alpha, beta)


def _initialise_fixup(stack: "Stack", gains: FixupGains) -> None:
    for layer in stack.each_layer():
        nn.init.xavier_uniform_(layer.fc1.weight, gains.feed_forward)
        attentions = layer.attentions().values()
        for attention in attentions:
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj):
                nn.init.xavier_uniform_(projection.weight, gains.attention)
        for last in (layer.fc2, *(attention.out_proj for attention in attentions)):
            last.weight.zero_()
            last.bias.zero_()
    output = getattr(stack, "output_projection", None)
    if output is not None and output.weight is not stack.embed_tokens.weight:
        output.weight.zero_()


def _initialise_deepnorm(stack: "Stack", alpha: float, beta: float) -> None:
    for layer in stack.each_layer():
        layer.residual_scale = alpha
        attentions = layer.attentions().values()
        projections = [p for each in attentions for p in (each.v_proj, each.out_proj)]
        for linear in (layer.fc1, layer.fc2, *projections):
            linear.weight.mul_(beta)
