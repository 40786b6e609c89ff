"""NLLB: M2M-100's network, with tags such as ``eng_Latn`` before the text on both sides."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from fairseq_ext.formats.description import Description
from fairseq_ext.pretrained.family import Family, layout
from fairseq_ext.text.framing import SOURCE, TARGET, Framing, new_framing
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Config, Tokenizer


class Nllb(Family):
    name = "nllb"
    model_type = "m2m_100"
    model_class = "M2M100ForConditionalGeneration"
    tokenizer_class = "NllbTokenizer"
    fixed_flags = layout(pre_norm=True, learned_positions=False)
    bias_key: ClassVar[str | None] = None

    def tokenizer_obstacles(self, config: "Config", tokenizer: "Tokenizer") -> Iterator[str]:
        yield from super().tokenizer_obstacles(config, tokenizer)
        if getattr(tokenizer, "legacy_behaviour", False):
            yield "its tokeniser has legacy_behaviour, which puts the tag after the text"

    def framing(self, config: "Config", tokenizer: "Tokenizer") -> Framing:
        tags = self.tags(tokenizer)
        return new_framing(self.name, source_opening=(SOURCE,), target_opening=(TARGET,), tags=tags)

    def tags(self, tokenizer: "Tokenizer") -> dict[str, str]:
        added = tokenizer.get_added_vocab()
        return {
            tag.strip("_"): tag
            for tag in sorted(added, key=added.__getitem__)
            if re.fullmatch(r"[a-z]{2,3}_[A-Z]\w+|__\w+__", tag)
        }

    def source_code(self, description: Description, pair: Pair) -> str | None:
        return description.source_opening(pair)[0]
