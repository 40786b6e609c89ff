"""Dropout."""

from fairseq.modules import FairseqDropout


class Dropout(FairseqDropout):
    pass
