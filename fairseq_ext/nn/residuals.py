"""The initial weights of Fixup and DeepNorm, which depend on the depth of the whole model."""

from collections.abc import Mapping

import torch
from torch import nn

from fairseq_ext.methods.residuals import DeepNorm, FixupGains
from fairseq_ext.nn.stack import Stack


@torch.no_grad()
def initialise_residuals(stacks: Mapping[str, Stack]) -> None:
    depths = [len(stacks[name].layers) if name in stacks else 0 for name in ("encoder", "decoder")]
    branches = sum(
        len(layer.branches()) for stack in stacks.values() for layer in stack.each_layer()
    )
    for name, stack in stacks.items():
        if stack.config.residual == "fixup":
            _initialise_fixup(stack, FixupGains.for_branches(branches))
        elif stack.config.residual == "deepnorm":
            alpha, beta = DeepNorm.for_stack(name, *depths)
            _initialise_deepnorm(stack, stack.config.deepnorm_alpha or alpha, beta)


def _initialise_fixup(stack: Stack, gains: FixupGains) -> None:
    for layer in stack.each_layer():
        nn.init.xavier_uniform_(layer.fc1.weight, gains.feed_forward)
        attentions = layer.attentions().values()
        for attention in attentions:
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj):
                nn.init.xavier_uniform_(projection.weight, gains.attention)
        for last in (layer.fc2, *(attention.out_proj for attention in attentions)):
            for parameter in last.parameters():
                parameter.zero_()
    output = stack.output_projection
    if output is not None and output.weight is not stack.embed_tokens.weight:
        output.weight.zero_()


def _initialise_deepnorm(stack: Stack, alpha: float, beta: float) -> None:
    for layer in stack.each_layer():
        layer.residual_scale = alpha
        attentions = layer.attentions().values()
        projections = [p for each in attentions for p in (each.v_proj, each.out_proj)]
        for linear in (layer.fc1, layer.fc2, *projections):
            linear.weight.mul_(beta)
