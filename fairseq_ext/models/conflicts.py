"""Flags of the model that cannot work, or not together. Each function yields the reasons."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.config import (
    CHOICES,
    STACKS,
    UNSUPPORTED,
    MethodConfig,
    flag,
    gated_stacks,
    target_depth,
)


def model_conflicts(args: Namespace) -> Iterator[str]:
    for name in UNSUPPORTED:
        if getattr(args, name, None):
            yield f"{flag(name)} works only with fairseq's own layers: use --arch transformer"
    for stack in STACKS:
        yield from _stack_conflicts(args, stack)
    if not gated_stacks(args):
        for name in ("target_layers", "target_share", "soft_select", *Schedule._fields):
            if getattr(args, name):
                yield f"{flag(name)} needs --decoder-latent-layer or --encoder-latent-layer"
    for name in ("sampling_tau", "gate_lr_scale", "gate_update_interval"):
        if not getattr(args, name) > 0:
            yield f"{flag(name)} must be above 0"
    for name in Schedule._fields:
        if (getattr(args, name) or 0) < 0:
            yield f"{flag(name)} must not be negative"
    if args.target_share is not None and not 0 < args.target_share <= 1:
        yield "--target-share must be above 0 and at most 1"
    if args.soft_select and args.commit_update is not None:
        yield "--soft-select never fixes a mask, so drop it or --commit-update"
    for name, choices in CHOICES.items():
        if getattr(args, name) not in choices:
            yield f"{flag(name)} is one of {', '.join(choices)}, not {getattr(args, name)}"
    yield from _norm_conflicts(args)
    yield from _residual_conflicts(args)


def _stack_conflicts(args: Namespace, stack: str) -> Iterator[str]:
    def setting(name: str) -> Any:
        return getattr(args, f"{stack}_{name}")

    if args.post_norm and setting("normalize_before"):
        yield f"--post-norm contradicts --{stack}-normalize-before"
    if setting("attention_heads") < 1 or setting("embed_dim") % setting("attention_heads"):
        yield f"--{stack}-embed-dim must be a multiple of --{stack}-attention-heads"
    if not setting("latent_layer"):
        if setting("target_layers") is not None:
            yield f"--{stack}-target-layers needs --{stack}-latent-layer"
        return
    depth = target_depth(args, stack)
    if depth is not None and not 1 <= depth <= setting("layers"):
        name = "target_layers" if setting("target_layers") is None else f"{stack}_target_layers"
        yield f"{flag(name)} {depth} must be from 1 to --{stack}-layers, {setting('layers')}"
    for name in ("layerdrop", "layers_to_keep"):
        if setting(name):
            yield f"{flag(f'{stack}_{name}')} and --{stack}-latent-layer both choose layers"


def _norm_conflicts(args: Namespace) -> Iterator[str]:
    if args.norm_type != "adanorm":
        for name in ("adanorm_scale", "adanorm_k"):
            if getattr(args, name) != getattr(MethodConfig, name):
                yield f"{flag(name)} needs --norm-type adanorm"
    if not args.adanorm_scale > 0:
        yield "--adanorm-scale must be above 0"
    if args.norm_scope == "final" and not _pre_norm_stacks(args):
        yield "--norm-scope final would replace nothing: post-norm stacks have no final norm"


def _residual_conflicts(args: Namespace) -> Iterator[str]:
    scheme, pre_norm = f"--residual {args.residual}", _pre_norm_stacks(args)
    if args.residual in ("dlcl", "fixup") and len(pre_norm) < len(STACKS):
        yield f"{scheme} has no post-norm form"
    if args.residual == "dlcl":
        for name in (
            f"{s}_{o}" for s in STACKS for o in ("latent_layer", "layerdrop", "layers_to_keep")
        ):
            if getattr(args, name):
                yield f"{scheme} feeds each layer to all later ones, so {flag(name)} cannot skip"
    wants_norms = args.norm_type != "none" or args.norm_scope != "all" or args.layernorm_embedding
    if args.residual == "fixup" and wants_norms:
        yield f"{scheme} takes the place of all norms, so it allows no flag that asks for one"
    if args.residual == "deepnorm":
        for stack in pre_norm:
            yield f"{scheme} is post-norm, and contradicts --{stack}-normalize-before"
        if args.norm_type == "none":
            yield f"{scheme} enlarges the input of each norm, so it cannot take --norm-type none"
    for name in (f"{stack}_deepnorm_alpha" for stack in STACKS):
        if getattr(args, name) is not None and args.residual != "deepnorm":
            yield f"{flag(name)} needs --residual deepnorm"


def _pre_norm_stacks(args: Namespace) -> list[str]:
    return [stack for stack in STACKS if getattr(args, f"{stack}_normalize_before")]


def lone_stack_conflicts(args: Namespace, stack: str) -> Iterator[str]:
    """A flag of the missing stack would be ignored in silence."""
    (missing,) = set(STACKS) - {stack}
    for name in args.stack_flags:
        if name.startswith(missing):
            instead = flag(name.replace(missing, stack, 1))
            yield f"this task's model has no {missing}: write {instead} for {flag(name)}"
    if stack == "encoder" and args.adaptive_softmax_cutoff:
        yield "a masked model has no adaptive softmax"
