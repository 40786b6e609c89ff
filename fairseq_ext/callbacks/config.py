"""Flags of the callbacks, which every task of ours has."""

from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass

from fairseq_ext.models.config import option


@dataclass
class CallbackConfig(FairseqDataclass):
    log_gradient_stats: bool = option(
        False, "record each layer's gradient at the first update and at every --log-interval"
    )
