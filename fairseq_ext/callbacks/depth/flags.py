"""The flags of latent depth: the gates' belong to the model, the regularisers' to the criterion."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass

from fairseq_ext.methods.depth.priors import PRIORS
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.models.config import ROW_OWNERS
from fairseq_ext.models.flags import declared_in, option


def _phase(text: str) -> Optional[int]:
    return option(None, text, at_least=0, may_change=True)


@dataclass
class GateFlags(FairseqDataclass):
    encoder_latent_layer: bool = option(False, "learn which encoder layers to use")
    decoder_latent_layer: bool = option(False, "learn which decoder layers to use")
    gates_by: str = option("pair", "what a row of gates belongs to", choices=ROW_OWNERS)
    target_layers: Optional[int] = option(None, "layers to keep in each gated stack")
    target_share: Optional[float] = option(
        None, "the same as a share, where no count is given", above=0, at_most=1
    )
    encoder_target_layers: Optional[int] = option(
        None, "layers to keep in the encoder", needs="encoder_latent_layer"
    )
    decoder_target_layers: Optional[int] = option(
        None, "layers to keep in the decoder", needs="decoder_latent_layer"
    )
    soft_update: Optional[int] = _phase("updates with soft gates (default: a tenth of the run)")
    anneal_updates: Optional[int] = _phase(
        "updates over which the regularisers then ramp up (default: a fifth of the run)"
    )
    commit_update: Optional[int] = _phase(
        "update at which the layers are fixed (default: three fifths of the run)"
    )
    soft_select: bool = option(False, "keep the gates soft, in training and in decoding")
    sampling_tau: float = option(1.0, "temperature of the gates' samples", above=0)
    gate_init: float = option(0.0, "logit at which the gates start")
    gate_lr_scale: float = option(
        20.0, "how many times faster than the weights the logits move", above=0
    )
    gate_update_interval: int = option(
        1, "update the logits once in this many updates", above=0, may_change=True
    )

    def gated_stacks(self) -> list[str]:
        switches = {"encoder": self.encoder_latent_layer, "decoder": self.decoder_latent_layer}
        return [stack for stack, is_gated in switches.items() if is_gated]

    def own_target(self, stack: str) -> Optional[int]:
        return self.encoder_target_layers if stack == "encoder" else self.decoder_target_layers

    def target_depth(self, stack: str, layers: int) -> Optional[int]:
        """Return how many of its `layers` a stack is to keep, if any flag says so."""
        own = self.own_target(stack)
        depth = self.target_layers if own is None else own
        if depth is None and self.target_share is not None:
            return max(1, round(self.target_share * layers))
        return depth

    def phases(self, defaults: Schedule) -> Schedule:
        """Return `defaults` with the phases that flags set."""
        given = {
            "soft_update": self.soft_update,
            "anneal_updates": self.anneal_updates,
            "commit_update": NEVER if self.soft_select else self.commit_update,
        }
        return defaults._replace(**{name: n for name, n in given.items() if n is not None})


GATE_FLAGS = [each.name for each in declared_in(GateFlags)]


@dataclass
class RegulariserConfig(FairseqDataclass):
    sparsity_weight: float = option(0.01, "weight of the KL divergence from the prior", at_least=0)
    depth_weight: float = option(
        0.1, "weight of the squared distance from the target depth", at_least=0
    )
    share_weight: float = option(0.0, "weight of the gates' variance across rows", at_least=0)
    entropy_weight: float = option(
        0.1, "weight of the gates' entropy, which separates them", at_least=0
    )
    prior: str = option("uniform", "prior probability of using a layer", choices=PRIORS)
    prior_a: float = option(1.0, "with --prior beta, the prior is A / (A + B)", above=0)
    prior_b: float = option(1.0, "with --prior beta, the prior is A / (A + B)", above=0)
