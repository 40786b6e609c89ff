"""MUiR (Meyerson and Miikkulainen, 2019): models draw their weights from one pool of modules."""

from fairseq_ext.methods.muir.pool import Pool
from fairseq_ext.methods.muir.reparameterising import reparameterise
from fairseq_ext.methods.muir.settings import Plan, Sharing

__all__ = ["Plan", "Pool", "Sharing", "reparameterise"]
