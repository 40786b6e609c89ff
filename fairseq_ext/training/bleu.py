"""``--eval-bleu``: BLEU during validation, for each pair and as their mean."""

import json
import logging
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress, repeat
from pathlib import Path
from statistics import fmean

from fairseq import metrics, utils
from fairseq.data import encoders
from fairseq.logging.meters import MetersDict
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationConfig
from torch import Tensor, nn

from fairseq_ext.callbacks.meters import Log, total
from fairseq_ext.data.batch import Batch
from fairseq_ext.data.held_out import UNKNOWN_IN_A_REFERENCE, read_references
from fairseq_ext.decoding.lengths import max_length_for
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.generation.openings import without_openings
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.own_search import OwnSearch
from fairseq_ext.text.scoring import BLEU_COUNTS, Scorer, as_scored, bleu_from_counts
from fairseq_ext.text.subwords import output_joiner, subword_marker
from fairseq_ext.text.tokenisers import TokeniserChoice

logger = logging.getLogger(__name__)

_FLAG = "--eval-bleu-tokenize"


def tokeniser_conflicts(cfg: TranslationConfig, pairs: list[Pair]) -> Iterator[str]:
    """Yield what is wrong with ``--eval-bleu-tokenize`` in a translation task's config."""
    if cfg.eval_bleu_tokenize is None:
        return
    if not cfg.eval_bleu:
        yield f"{_FLAG} needs --eval-bleu"
    if cfg.eval_tokenized_bleu:
        yield f"give {_FLAG} or --eval-tokenized-bleu, not both"
    try:
        choice = TokeniserChoice.parse(cfg.eval_bleu_tokenize, _FLAG)
        choice.require_among([pair.target for pair in pairs], _FLAG)
    except UserError as error:
        yield str(error)


@dataclass
class _ValidationSet:
    """One pair's references in one split, and how translations are scored against them."""

    references: list[str]
    further_references: list[list[str]]
    came_tokenised: bool
    scorer: Scorer


class Validator:
    """Scores as ``fairseq-ext evaluate`` does, unless fairseq's own flags say otherwise."""

    def __init__(self, task: FairseqTask, model: nn.Module) -> None:
        cfg = task.flags
        self.task = task
        search = json.loads(cfg.eval_bleu_args)
        if (own := task.description.search) is not None:
            search = _own_flags(own, search.get("max_len_b"), "max_len_a" in search) | search
        self.generator = task.build_generator([model], Namespace(**search))
        self.limit_is_given = not search.keys().isdisjoint({"max_len_a", "max_len_b"})
        self.detok_args = json.loads(cfg.eval_bleu_detok_args)
        self.detokeniser = encoders.build_tokenizer(
            Namespace(tokenizer=cfg.eval_bleu_detok, **self.detok_args)
        )
        self.marker = subword_marker(task.description.target_words)
        self._join = output_joiner(task.description.target_words, task.description.framing)
        self._validation_set = cache(self._read_validation_set)

    def statistics(self, sample: Batch) -> dict[str, int]:
        """Return counts that add up over batches, for every pair: workers must log equal keys."""
        log: dict[str, int] = {}
        sample = without_openings(sample, self.task.description)
        names = sample["pairs"]
        wanted = list(compress(range(len(names)), sample.get("for_bleu", repeat(True))))
        for pair in self.task.pairs:
            rows = [row for row in wanted if names[row] == str(pair)]
            counts = self._count(sample, pair, rows) if rows else [0] * BLEU_COUNTS
            log.update(zip(_keys(pair), counts, strict=True))
        return log

    def log(self, logging_outputs: list[Log]) -> None:
        pairs = self.task.pairs
        if not any(_keys(pairs[0])[0] in log for log in logging_outputs):
            return
        for pair in pairs:
            for key in _keys(pair):
                metrics.log_scalar_sum(key, int(total(logging_outputs, key)))
            metrics.log_derived(f"bleu_{pair}", partial(_mean_bleu, [pair]), priority=26)
        metrics.log_derived("bleu", partial(_mean_bleu, pairs), priority=25)

    def _read_validation_set(self, folder: str, split: str, pair: Pair) -> _ValidationSet:
        cfg, data = self.task.flags, DataBin(Path(folder))
        references = read_references(data, split, pair)
        further = data.further_references(split, pair)
        if cfg.eval_tokenized_bleu:
            return _ValidationSet(references, further, False, Scorer("none"))
        choice = TokeniserChoice.parse(cfg.eval_bleu_tokenize, _FLAG)
        tokeniser = choice.choose(pair.target, references)
        logger.info("BLEU of %s on %s uses sacreBLEU's tokeniser %s", pair, split, tokeniser)
        return _ValidationSet(references, further, data.is_tokenised, Scorer(tokeniser))

    def _translate(self, sample: Batch, pair: Pair, rows: list[int]) -> list[str]:
        tokens, lengths = sample["net_input"]["src_tokens"], sample["net_input"]["src_lengths"]
        rows_by_limit: dict[int, list[int]] = {}
        for row in rows:
            usual = max_length_for(int(lengths[row]) - 1)  # without the end token
            limit = self.generator.max_len_b if self.limit_is_given else usual
            rows_by_limit.setdefault(limit, []).append(row)
        texts = {}
        for limit, group in rows_by_limit.items():
            self.generator.max_len_b = limit
            used = (tokens[group] != self.task.source_dictionary.pad()).any(0)
            batch = {"src_tokens": tokens[group][:, used], "src_lengths": lengths[group]}
            generated = self.task.generate(self.generator, {"net_input": batch}, pair)
            for row, found in zip(group, generated, strict=True):
                texts[row] = self._text(found[0]["tokens"], "<unk>")
        return [texts[row] for row in rows]

    def _count(self, sample: Batch, pair: Pair, rows: list[int]) -> list[int]:
        hypotheses = self._translate(sample, pair, rows)
        valid = self._validation_set(*sample["origin"], pair)
        by_row = (self._references(sample, row, valid) for row in rows)
        hypotheses, *references = (
            self._detokenise(list(lines), pair.target, valid)
            for lines in (hypotheses, *zip(*by_row, strict=True))
        )
        if self.task.flags.eval_bleu_print_samples:
            logger.info("%s hypothesis: %s", pair, hypotheses[0])
            logger.info("%s reference: %s", pair, references[0][0])
        return valid.scorer.bleu_counts(hypotheses, *references)

    def _references(self, sample: Batch, row: int, valid: _ValidationSet) -> list[str]:
        # --combine-valid-subsets adds further lines, and only the tokens hold an unusual scheme.
        line = sample["lines"][row]
        if line < len(valid.references) and self._scheme is None:
            return [each[line] for each in (valid.references, *valid.further_references)]
        rebuilt = self._text(sample["target"][row], UNKNOWN_IN_A_REFERENCE)
        return [rebuilt, *[""] * len(valid.further_references)]

    @property
    def _scheme(self) -> str | None:
        """``--eval-bleu-remove-bpe`` applies only if the vocabulary does not show its scheme."""
        return None if self.marker else self.task.flags.eval_bleu_remove_bpe

    def _text(self, tokens: Tensor, unknown: str) -> str:
        dictionary = self.task.target_dictionary
        tokens = utils.strip_pad(tokens, dictionary.pad()).cpu()
        text = dictionary.string(tokens, self._scheme, unk_string=unknown)
        return self._join(text.split(" "))

    def _detokenise(self, lines: list[str], language: str, valid: _ValidationSet) -> list[str]:
        named = self.task.flags.eval_bleu_detok
        if named == "space":  # fairseq's default, which stands for no choice
            return as_scored(lines, language, valid.came_tokenised)
        if named == "moses":  # fairseq's would take every language for English
            return as_scored(lines, self.detok_args.get("target_lang", language), True)
        return [self.detokeniser.decode(line) for line in lines]


def _keys(pair: Pair) -> list[str]:
    return [f"_bleu_{pair}_{index}" for index in range(BLEU_COUNTS)]


def _mean_bleu(pairs: list[Pair], meters: MetersDict) -> float:
    counts = ([int(meters[key].sum) for key in _keys(pair)] for pair in pairs)
    return round(fmean(map(bleu_from_counts, counts)), 2)


def _own_flags(own: OwnSearch, given_limit: int | None, limit_grows: bool) -> dict[str, float]:
    """Return a model's own settings as flags of fairseq's, which fit the user's limit."""
    flags = {
        "beam": own["beam"],
        "lenpen": own["length_penalty"],
        "min_len": min(own["min_length"], given_limit or own["min_length"]),
        "no_repeat_ngram_size": own["no_repeat_ngram_size"],
    }
    if own["max_length"] is not None and not limit_grows:
        flags["max_len_b"] = own["max_length"]
    return flags
