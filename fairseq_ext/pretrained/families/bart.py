"""BART: ``<s> text </s>`` on both sides, in GPT-2's byte-level BPE."""

from typing import TYPE_CHECKING

from fairseq_ext.pretrained.family import Family, layout
from fairseq_ext.text.framing import BOS, Framing, new_framing

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Config, Tokenizer


class Bart(Family):
    name = model_type = "bart"
    model_class = "BartForConditionalGeneration"
    tokenizer_class = "RobertaTokenizer"
    fixed_flags = layout(pre_norm=False, learned_positions=True)

    def framing(self, config: "Config", tokenizer: "Tokenizer") -> Framing:
        return new_framing(
            self.name,
            source_opening=(BOS,),
            decoder_start=str(tokenizer.convert_ids_to_tokens(config.decoder_start_token_id)),
            target_opening=(BOS,),
        )
