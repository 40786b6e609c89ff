"""The flags that our language-model tasks add to those of fairseq's ``language_modeling``."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.tasks.language_modeling import LanguageModelingConfig

from fairseq_ext.callbacks.config import CallbackConfig
from fairseq_ext.models.config import flag, option


@dataclass
class ExtLanguageModelingConfig(CallbackConfig, LanguageModelingConfig):
    langs: Optional[str] = option(None, "languages, as in en,de (default: all)")
    sampling_temperature: float = option(
        1.0, "sample languages in proportion to size^(1/T): 1 by size, 5 nearly evenly"
    )


@dataclass
class ExtMaskedLMConfig(ExtLanguageModelingConfig):
    mask_prob: float = option(0.15, "share of the tokens to predict")
    leave_unmasked_prob: float = option(0.1, "share of those that stay as they are")
    random_token_prob: float = option(0.1, "share of those that become a random token")


def language_conflicts(cfg: Any) -> Iterator[str]:
    if not cfg.sampling_temperature > 0:
        yield "--sampling-temperature must be above 0"
    for name in ("self_target", "past_target", "pad_to_fixed_bsz"):
        if getattr(cfg, name):
            yield f"{flag(name)} works only with --task language_modeling"
    if cfg.output_dictionary_size >= 0:
        yield "--output-dictionary-size works only with --task language_modeling"


def masking_conflicts(cfg: Any) -> Iterator[str]:
    if not 0 < cfg.mask_prob < 1:
        yield "--mask-prob must be between 0 and 1"
    kept, swapped = cfg.leave_unmasked_prob, cfg.random_token_prob
    if min(kept, swapped) < 0 or kept + swapped > 1:
        yield "--leave-unmasked-prob and --random-token-prob must add up to 1 or less"
