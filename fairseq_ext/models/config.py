"""The flags that our Transformer adds to fairseq's, and what they mean together."""

from argparse import Namespace
from dataclasses import dataclass, field, fields
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass

from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.methods.norms import NORM_TYPES
from fairseq_ext.methods.residuals import RESIDUALS

STACKS = ("encoder", "decoder")
CHOICES = {
    "gates_by": ("pair", "source", "target"),
    "norm_type": NORM_TYPES,
    "norm_scope": ("all", "final"),
    "residual": RESIDUALS,
}
GatesBy: Any = ChoiceEnum(CHOICES["gates_by"])
NormType: Any = ChoiceEnum(CHOICES["norm_type"])
NormScope: Any = ChoiceEnum(CHOICES["norm_scope"])
Residual: Any = ChoiceEnum(CHOICES["residual"])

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
    norm_type: Optional[NormType] = option(None, "default: layernorm, and none under Fixup")
    norm_scope: NormScope = option("all", "use --norm-type everywhere, or at the stacks' ends")
    adanorm_scale: float = option(1.0, "AdaNorm's C")
    adanorm_k: float = option(0.1, "AdaNorm's k")
    residual: Residual = option("plain", "how layers add up")
    encoder_deepnorm_alpha: Optional[float] = option(None, "default: by the model's depth")
    decoder_deepnorm_alpha: Optional[float] = option(None, "default: by the model's depth")
    encoder_latent_layer: bool = option(False, "learn which encoder layers to use")
    decoder_latent_layer: bool = option(False, "learn which decoder layers to use")
    gates_by: GatesBy = option("pair", "what a row of gates belongs to")
    target_layers: Optional[int] = option(None, "layers to keep in each gated stack")
    target_share: Optional[float] = option(None, "the same as a share, where no count is given")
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


_FLAGS = [each.name for each in fields(MethodConfig)]
GATE_FLAGS = _FLAGS[_FLAGS.index("encoder_latent_layer") :]


def gated_stacks(args: Namespace) -> list[str]:
    return [stack for stack in STACKS if getattr(args, f"{stack}_latent_layer", False)]


def target_depth(args: Namespace, stack: str) -> int | None:
    own = getattr(args, f"{stack}_target_layers")
    depth = args.target_layers if own is None else own
    if depth is None and args.target_share is not None:
        return max(1, round(args.target_share * getattr(args, f"{stack}_layers")))
    return depth


def gate_schedule(args: Namespace, defaults: Schedule) -> Schedule:
    """`defaults`, with the phases that flags set."""
    given = {name: getattr(args, name) for name in Schedule._fields}
    if args.soft_select:
        given["commit_update"] = NEVER
    return defaults._replace(**{name: value for name, value in given.items() if value is not None})
