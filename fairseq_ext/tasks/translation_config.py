"""The flags that ``ext_translation`` adds to those of fairseq's ``translation``."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Optional

from fairseq.tasks.translation import TranslationConfig

from fairseq_ext.callbacks.config import CallbackConfig
from fairseq_ext.callbacks.context import Settings
from fairseq_ext.models.flags import broken_rules, flag, option
from fairseq_ext.text.languages import Pair
from fairseq_ext.training.bleu import tokeniser_conflicts


@dataclass
class ExtTranslationConfig(CallbackConfig, TranslationConfig):
    lang_pairs: Optional[str] = option(
        None, "pairs to train, as in en-es,en-fr (default: all pairs of the data-bin)"
    )
    sampling_temperature: float = option(
        1.0, "sample pairs in proportion to size^(1/T): 1 by size, 5 nearly evenly", above=0
    )
    decoder_langtok: bool = option(
        False, "start the decoder from the target's token even if there is only one target"
    )
    encoder_langtok: Optional[str] = option(
        None,
        "end the source in the token of the source or the target language",
        choices=("src", "tgt"),
    )
    eval_bleu_tokenize: Optional[str] = option(
        None,
        "sacreBLEU's tokeniser for --eval-bleu, as in char or ja=ja-mecab "
        "(default: the right one for each target language)",
    )
    eval_bleu_sentences: Optional[int] = option(
        None,
        "translate only so many evenly spaced validation sentences of each pair (default: all)",
        at_least=1,
        needs="eval_bleu",
    )


def translation_conflicts(
    cfg: ExtTranslationConfig, settings: Settings, pairs: list[Pair]
) -> Iterator[str]:
    if cfg.lang_pairs and (cfg.source_lang or cfg.target_lang):
        yield "train with either --lang-pairs or -s and -t, not both"
    yield from broken_rules(cfg)
    for name in ("load_alignments", "num_batch_buckets"):
        if getattr(cfg, name):
            yield f"{flag(name)} works only with --task translation"
    for name in ("eval_bleu_args", "eval_bleu_detok_args"):
        try:
            dict(json.loads(getattr(cfg, name)))
        except (ValueError, TypeError):
            yield f"""{flag(name)} must be a JSON object, such as '{{"beam": 1}}'"""
    yield from tokeniser_conflicts(cfg, pairs)
    metric = settings.best_checkpoint_metric
    if metric.startswith("bleu"):
        known = ["bleu", *(f"bleu_{pair}" for pair in pairs)]
        if metric not in known:
            yield f"--best-checkpoint-metric {metric} is none of {', '.join(known)}"
        if not cfg.eval_bleu:
            yield f"--best-checkpoint-metric {metric} needs --eval-bleu"
        if not settings.maximize_best_checkpoint_metric:
            yield f"--best-checkpoint-metric {metric} needs --maximize-best-checkpoint-metric"
