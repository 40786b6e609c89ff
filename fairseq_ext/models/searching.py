"""Runs our search in the place of fairseq's SequenceGenerator."""

from fairseq_ext.decoding.proposals import RepeatBlocker
from fairseq_ext.decoding.search import is_plain, search

__all__ = ["RepeatBlocker", "is_plain", "search"]
