"""``--eval-bleu``: BLEU during validation, for each pair and as their mean."""

import json
import logging
from argparse import Namespace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

from fairseq import metrics, utils
from fairseq.data import encoders
from sacrebleu.metrics import BLEU
from torch import Tensor

from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.languages import Pair
from fairseq_ext.formats.subwords import join_tokens, subword_marker

logger = logging.getLogger(__name__)

_ORDER = 4
_STATISTICS = 2 + 2 * _ORDER  # both lengths, then the matches and the totals of each order


class Validator:
    """Scores detokenised text, against the raw references where the data-bin has them."""

    def __init__(self, task: Any, model: Any) -> None:
        cfg = task.cfg
        self.task = task
        self.generator = task.build_generator([model], Namespace(**json.loads(cfg.eval_bleu_args)))
        self.detokeniser = encoders.build_tokenizer(
            Namespace(tokenizer=cfg.eval_bleu_detok, **json.loads(cfg.eval_bleu_detok_args))
        )
        self.marker = subword_marker(task.description.target_words)
        self.metric = BLEU(tokenize="none" if cfg.eval_tokenized_bleu else "13a", force=True)
        self.raw_references = cache(_raw_references)

    def statistics(self, sample: dict[str, Any]) -> dict[str, int]:
        """Counts that add up over batches. Workers must all log the same keys, so zeros too."""
        log: dict[str, int] = {}
        for pair in self.task.pairs:
            rows = [row for row, name in enumerate(sample["pairs"]) if name == str(pair)]
            counts = self._count(sample, pair, rows) if rows else [0] * _STATISTICS
            log.update(zip(_keys(pair), counts, strict=True))
        return log

    def _count(self, sample: dict[str, Any], pair: Pair, rows: list[int]) -> list[int]:
        lengths = sample["net_input"]["src_lengths"][rows]
        tokens = sample["net_input"]["src_tokens"][rows]
        tokens = tokens[:, (tokens != self.task.source_dictionary.pad()).any(0)]
        batch = {"net_input": {"src_tokens": tokens, "src_lengths": lengths}}
        generated = self.task.generate(self.generator, batch, pair)
        hypotheses = [self._text(found[0]["tokens"], "<unk>") for found in generated]
        raw = self.raw_references(*sample["origin"], pair)
        lines = [sample["lines"][row] for row in rows]
        if raw is not None and max(lines) < len(raw):
            references = [self.detokeniser.decode(raw[line]) for line in lines]
        else:
            # Spelt otherwise, so that two unknown words never count as a match.
            references = [self._text(sample["target"][row], "UNKNOWN") for row in rows]
        if self.task.cfg.eval_bleu_print_samples:
            logger.info("%s hypothesis: %s", pair, hypotheses[0])
            logger.info("%s reference: %s", pair, references[0])
        score = self.metric.corpus_score(hypotheses, [references])
        return [score.sys_len, score.ref_len, *score.counts, *score.totals]

    def _text(self, tokens: Tensor, unknown: str) -> str:
        dictionary, scheme = self.task.target_dictionary, self.task.cfg.eval_bleu_remove_bpe
        tokens = utils.strip_pad(tokens, dictionary.pad()).cpu()
        text = dictionary.string(tokens, scheme, unk_string=unknown)
        return self.detokeniser.decode(
            text if scheme else join_tokens(text.split(" "), self.marker)
        )

    def log(self, logging_outputs: list[dict[str, Any]]) -> None:
        pairs = self.task.pairs
        if not any(_keys(pairs[0])[0] in log for log in logging_outputs):
            return
        for pair in pairs:
            for key in _keys(pair):
                metrics.log_scalar_sum(key, int(sum(log.get(key, 0) for log in logging_outputs)))
            metrics.log_derived(f"bleu_{pair}", partial(_mean_bleu, [pair]), priority=26)
        metrics.log_derived("bleu", partial(_mean_bleu, pairs), priority=25)


def _raw_references(folder: str, split: str, pair: Pair) -> list[str] | None:
    return DataBin(Path(folder)).raw_text(split, pair, pair.target)


def _keys(pair: Pair) -> list[str]:
    return [f"_bleu_{pair}_{index}" for index in range(_STATISTICS)]


def _mean_bleu(pairs: list[Pair], meters: Any) -> float:
    scores = []
    for pair in pairs:
        length, reference_length, *counts = (int(meters[key].sum) for key in _keys(pair))
        matches, totals = counts[:_ORDER], counts[_ORDER:]
        scores.append(BLEU.compute_bleu(matches, totals, length, reference_length, "exp").score)
    return round(fmean(scores), 2)
