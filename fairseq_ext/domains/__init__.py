"""The domains of ``ext_multitask``: each is data, a network and a metric."""

import fairseq  # noqa: F401  (first, as it triggers the registration that imports this package)

from fairseq_ext.domains import dna, image, text  # noqa: F401  (each registers itself)
from fairseq_ext.domains.base import DOMAINS, Domain

__all__ = ["DOMAINS", "Domain"]
