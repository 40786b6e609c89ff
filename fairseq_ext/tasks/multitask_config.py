"""The flags of ``ext_multitask``."""

from dataclasses import dataclass
from typing import Optional

from omegaconf import II

from fairseq_ext.callbacks.config import CallbackConfig
from fairseq_ext.models.config import option


@dataclass
class MultitaskConfig(CallbackConfig):
    domains: Optional[str] = option(None, "each with its data, as in image=cifar,text=ptb,dna=sp1")
    domain_batch_sizes: Optional[str] = option(None, "to change some, as in image=64,dna=16")
    seed: int = II("common.seed")
