"""mBART-50: NLLB's tags, such as ``en_XX``, on a pre-norm BART."""

from fairseq_ext.pretrained.families.nllb import Nllb
from fairseq_ext.pretrained.family import Family, layout


class MBart50(Nllb):
    name = "mbart50"
    model_type = "mbart"
    model_class = "MBartForConditionalGeneration"
    tokenizer_class = "MBart50Tokenizer"
    fixed_flags = layout(pre_norm=True, learned_positions=True)
    bias_key = Family.bias_key
