"""The flags of LCA."""

from dataclasses import dataclass
from functools import partial
from typing import Optional

from fairseq.dataclass import FairseqDataclass

from fairseq_ext.methods.lca.rules import RULES
from fairseq_ext.models.flags import option

_option = partial(option, needs="lca")

_OF_TWO_PROBES = 0.7


@dataclass
class LcaFlags(FairseqDataclass):
    lca: bool = option(False, "record which weights lower the loss; read with fairseq-ext lca")
    lca_rule: str = _option("gauss", "how the gradient is averaged along the path", choices=RULES)
    lca_window: int = _option(15, "updates in one record", above=0)
    lca_loss: str = _option("train", "the loss to allocate", choices=("train", "valid", "both"))
    lca_by_pair: bool = _option(False, "also allocate each pair's loss, with a probe for each")
    lca_probe_batches: Optional[float] = _option(
        None,
        f"size of a fresh probe, in batches (default: {_OF_TWO_PROBES} under gauss, else 1)",
        above=0,
    )
    lca_fixed_batches: float = _option(
        8.0, "size of the set that checks the total, in batches", above=0
    )


def probe_size(flags: LcaFlags) -> float:
    """The rule ``gauss`` draws two probes, so each can be smaller for the same error."""
    return flags.lca_probe_batches or (_OF_TWO_PROBES if flags.lca_rule == "gauss" else 1.0)
