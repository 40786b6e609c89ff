"""The flags of fairseq's latent-depth example, whose task owns those of the gates too."""

from dataclasses import dataclass
from typing import Any

from fairseq_ext.criterions.config import RegulariserConfig
from fairseq_ext.models.config import MethodConfig, option
from fairseq_ext.tasks.translation_config import ExtTranslationConfig


@dataclass
class ExampleConfig(RegulariserConfig, MethodConfig, ExtTranslationConfig):
    left_pad_source: Any = option("True", "pad the source on the left: True or False")
    left_pad_target: Any = option("False", "pad the target on the left: True or False")
    sampling_temperature: float = option(
        float("inf"), "sample pairs in proportion to size^(1/T); by default evenly"
    )
    share_encoders: bool = option(False, "always so here")
    share_decoders: bool = option(False, "always so here")
    share_encoder_embeddings: bool = option(False, "always so here")
    share_decoder_embeddings: bool = option(False, "always so here")
