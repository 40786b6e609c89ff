"""The flags that our Transformer adds to fairseq's, and the conflicts between them."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass

from fairseq_ext.methods.depth.schedule import NEVER, Schedule

STACKS = ("encoder", "decoder")
GatesBy: Any = ChoiceEnum(["pair", "source", "target"])

# Stock options that need fairseq's own layers.
UNSUPPORTED = (
    "quant_noise_pq",
    "quant_noise_scalar",
    "cross_self_attention",
    "base_layers",
    "encoder_xformers_att_config",
    "decoder_xformers_att_config",
)


def option(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass
class MethodConfig(FairseqDataclass):
    post_norm: bool = option(False, "normalise after each branch, as --arch transformer does")
    encoder_latent_layer: bool = option(False, "learn which encoder layers to use")
    decoder_latent_layer: bool = option(False, "learn which decoder layers to use")
    gates_by: GatesBy = option("pair", "what a row of gates belongs to")
    target_layers: Optional[int] = option(None, "layers to keep in each gated stack")
    encoder_target_layers: Optional[int] = option(None, "layers to keep in the encoder")
    decoder_target_layers: Optional[int] = option(None, "layers to keep in the decoder")
    soft_update: Optional[int] = option(
        None, "updates with soft gates (default: a tenth of --max-update)"
    )
    anneal_updates: Optional[int] = option(
        None, "updates over which the regularisers then ramp up (default: a fifth of --max-update)"
    )
    commit_update: Optional[int] = option(
        None, "update at which the layers are fixed (default: three fifths of --max-update)"
    )
    soft_select: bool = option(False, "keep the gates soft, in training and in decoding")
    sampling_tau: float = option(1.0, "temperature of the gates' samples")
    gate_init: float = option(0.0, "logit at which the gates start")
    gate_lr_scale: float = option(20.0, "how many times faster than the weights the logits move")
    gate_update_interval: int = option(1, "update the logits once in this many updates")


def gated_stacks(args: Namespace) -> list[str]:
    return [stack for stack in STACKS if getattr(args, f"{stack}_latent_layer", False)]


def target_depth(args: Namespace, stack: str) -> int | None:
    own = getattr(args, f"{stack}_target_layers")
    return args.target_layers if own is None else own


def gate_schedule(args: Namespace, defaults: Schedule) -> Schedule:
    """`defaults`, with the phases that flags set."""
    given = {name: getattr(args, name) for name in Schedule._fields}
    if args.soft_select:
        given["commit_update"] = NEVER
    return defaults._replace(**{name: value for name, value in given.items() if value is not None})


def model_conflicts(args: Namespace) -> Iterator[str]:
    for name in UNSUPPORTED:
        if getattr(args, name, None):
            yield f"{flag(name)} works only with fairseq's own layers: use --arch transformer"
    for stack in STACKS:
        yield from _stack_conflicts(args, stack)
    if not gated_stacks(args):
        for name in ("target_layers", "soft_select", *Schedule._fields):
            if getattr(args, name):
                yield f"{flag(name)} needs --decoder-latent-layer or --encoder-latent-layer"
    for name in ("sampling_tau", "gate_lr_scale", "gate_update_interval"):
        if not getattr(args, name) > 0:
            yield f"{flag(name)} must be above 0"
    for name in Schedule._fields:
        if (getattr(args, name) or 0) < 0:
            yield f"{flag(name)} must not be negative"
    if args.soft_select and args.commit_update is not None:
        yield "--soft-select never fixes a mask, so drop it or --commit-update"
    if args.gates_by not in ("pair", "source", "target"):
        yield f"--gates-by is pair, source or target, not {args.gates_by}"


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
