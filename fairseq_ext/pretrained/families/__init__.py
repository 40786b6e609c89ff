"""The table of families. A new family is one small file, and one entry here."""

from fairseq_ext.pretrained.families.bart import Bart
from fairseq_ext.pretrained.families.m2m100 import M2M100
from fairseq_ext.pretrained.families.marian import Marian
from fairseq_ext.pretrained.families.mbart import MBart50
from fairseq_ext.pretrained.families.nllb import Nllb
from fairseq_ext.pretrained.families.roberta import Roberta, XlmRoberta
from fairseq_ext.pretrained.families.t5 import MT5, T5
from fairseq_ext.pretrained.family import Family

FAMILIES: dict[str, Family] = {
    kind.name: kind()
    for kind in (M2M100, Nllb, MBart50, Marian, Bart, T5, MT5, Roberta, XlmRoberta)
}
