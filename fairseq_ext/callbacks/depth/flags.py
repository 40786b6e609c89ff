"""The flags of latent depth: the gates' belong to the model, the regularisers' to the criterion."""

from dataclasses import dataclass
from typing import Optional, TypedDict

from fairseq.dataclass import FairseqDataclass

from fairseq_ext.methods.depth.gate_types import GATE_TYPES
from fairseq_ext.methods.depth.nesting import FIXED_RANKINGS
from fairseq_ext.methods.depth.priors import PRIORS
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.models.config import ROW_OWNERS
from fairseq_ext.models.flags import option, read_flags


class Starting(TypedDict, total=False):
    """These flags have defaults that depend on the run, so a checkpoint stores the outcome."""

    gate_init: float | None
    gate_lr_scale: float | None
    post_norm_gate: str | None
    gate_start: str | None


RELEASED: Starting = {"gate_init": 0.0, "gate_lr_scale": 20.0, "post_norm_gate": "branch"}
"""A checkpoint that stores none of them was trained with these values."""


def parse_depths(given: object, layers: int) -> list[int]:
    """Read counts or percentages of `layers`, as in ``1,2,4`` or ``25%,100%``; else ValueError.

    They keep their order, and two percentages may give the same count.
    """

    def count(word: str) -> int:
        return max(1, round(int(word[:-1]) * layers / 100)) if word.endswith("%") else int(word)

    words = str(given).strip("[]").split(",")  # Hydra also gives a number, or a list
    return [count(word.strip()) for word in words]


def _phase(text: str) -> Optional[int]:
    return option(None, text, at_least=0, may_change=True)


@dataclass
class GateFlags(FairseqDataclass):
    encoder_latent_layer: bool = option(False, "learn which encoder layers to use")
    decoder_latent_layer: bool = option(False, "learn which decoder layers to use")
    gates_by: str = option("pair", "what a row of gates belongs to", choices=ROW_OWNERS)
    gates_from: str = option(
        "table",
        "learn the logits in a table of rows; from each pair's two languages, which gives an "
        "untrained pair a mask; or the decoder's from each sentence's input",
        choices=("table", "language", "input"),
    )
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
    train_depths: Optional[str] = option(
        None, "learn a ranking of the layers, and train its first K for each K, as in 1,2,4"
    )
    encoder_train_depths: Optional[str] = option(
        None,
        "with both stacks gated, the encoder's depth at each of --train-depths "
        "(default: the same counts, or the same percentages)",
        needs="train_depths",
    )
    ranking: str = option(
        "learned",
        "learn the ranking, or fix it: the lowest layers first, or evenly spaced",
        choices=("learned", *FIXED_RANKINGS),
        needs="train_depths",
    )
    soft_update: Optional[int] = _phase(
        "updates with soft gates, or with all layers under --train-depths (default: by the run)"
    )
    anneal_updates: Optional[int] = _phase(
        "updates over which the regularisers then ramp up (default: by the run)"
    )
    commit_update: Optional[int] = _phase(
        "update at which the layers or their ranking are fixed (default: by the run)"
    )
    soft_select: bool = option(False, "keep the gates soft, in training and in decoding")
    sampling_tau: float = option(1.0, "temperature of the gates' samples", above=0)
    gate_type: str = option("logistic", "distribution of the gates' samples", choices=GATE_TYPES)
    gate_objective: str = option(
        "ours",
        "penalise the gates' probabilities; or their samples, as the paper's released code does",
        choices=("ours", "published"),
    )
    gate_start: Optional[str] = option(
        None,
        "start as in a new model; open, so that trained weights score as they did; or open and "
        "ranked by greedy removal (the default in fine-tuning a model without gates to a depth)",
        choices=("new", "open", "greedy"),
    )
    ranking_tokens: Optional[int] = option(
        None,
        "tokens of validation text on which --gate-start greedy ranks (default: 4096)",
        above=0,
        may_change=True,
    )
    gates_only: bool = option(False, "learn the gates, and freeze all else", may_change=True)
    gate_init: Optional[float] = option(
        None, "logit at which the gates start (default: 4 with a target depth, else 0)"
    )
    gate_lr_scale: Optional[float] = option(
        None,
        "how many times faster than the weights the logits move "
        "(default: 100 with a target depth, else 20; by the rate when gates start open)",
        above=0,
    )
    post_norm_gate: Optional[str] = option(
        None,
        "gate a post-norm layer whole, so that it can be pruned (the default), or by branch",
        choices=("layer", "branch"),
    )
    gate_update_interval: int = option(
        1, "update the logits once in this many updates", above=0, may_change=True
    )

    def or_as_released(self) -> "GateFlags":
        """A new run stores these flags, so a model that lacks one has its first meaning."""
        return self.filled_in(RELEASED)

    def filled_in(self, defaults: Starting) -> "GateFlags":
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return read_flags(GateFlags, self, unset)

    def nested_depths(self, stack: str, layers: int) -> list[int]:
        """Return the depths that a stack of so many `layers` trains, as the flag lists them."""
        own = self.encoder_train_depths if stack == "encoder" else None
        return parse_depths(self.train_depths if own is None else own, layers)

    def gated_stacks(self) -> list[str]:
        switches = {"encoder": self.encoder_latent_layer, "decoder": self.decoder_latent_layer}
        return [stack for stack, is_gated in switches.items() if is_gated]

    @property
    def starts_open(self) -> bool:
        """Do the weights come from a model without gates, whose scores they are to keep?"""
        return self.gate_start in ("open", "greedy")

    @property
    def is_published(self) -> bool:
        return self.gate_objective == "published"

    def has_depths(self) -> bool:
        """Tell whether the flags say for each gated stack how many layers it is to keep."""
        targets = (self.target_depth(stack, layers=1) for stack in self.gated_stacks())
        return self.train_depths is not None or None not in targets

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


@dataclass
class DecodingFlags(FairseqDataclass):
    depth: Optional[int] = option(None, "run a trained model with so many layers")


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
    shallow_weight: float = option(
        0.25, "under --train-depths, the lesser depth's share of the loss", above=0, below=1
    )
    prior: str = option("uniform", "prior probability of using a layer", choices=PRIORS)
    prior_a: float = option(1.0, "with --prior beta, the prior is A / (A + B)", above=0)
    prior_b: float = option(1.0, "with --prior beta, the prior is A / (A + B)", above=0)
