"""All that a run folder holds. Each part is read when it is first asked for, and may be missing."""

import logging
import math
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_ext.analysis import lca
from fairseq_ext.analysis.scoring.scores import read_split
from fairseq_ext.analysis.views import summary
from fairseq_ext.analysis.views.layers import StackUse, describe_layers
from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats import journal, lca_store
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.formats.scores import Evaluation
from fairseq_ext.formats.tradeoff import FILE as TRADEOFF_FILE
from fairseq_ext.formats.tradeoff import Tradeoff
from fairseq_ext.methods.generated import parameters_in_use
from fairseq_ext.models.flags import values_of
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.serving.translator import Translator

logger = logging.getLogger(__name__)

_SAMPLES = 8  # shared among the pairs, of which each gets at least one
_BITS_A_TOKEN = "loss, bits a token"

Series = list[tuple[int, float]]


class SampleTranslation(NamedTuple):
    pair: str
    source: str
    translation: str
    reference: str


class RunFolder:
    def __init__(self, path: Path, data: Path | None = None) -> None:
        if not path.exists():
            raise UserError(f"there is no run at {path}")
        self.path, self._data = path, data
        self.folder = path if path.is_dir() else path.parent
        self._lca_views: dict[str, lca.View] = {}
        self.history = journal.Journal(self.folder / journal.HISTORY).read()
        self.gradients = journal.Journal(self.folder / journal.GRADIENT_STATS).read()
        self._has_records = bool(self.history or self.gradients or self.lca_losses or self.scores)
        if not (self._has_records or self.checkpoint):
            raise UserError(f"{path} holds no run: give the --save-dir of fairseq-train")

    def series(self, key: str) -> list[tuple[int, Any]]:
        """Return the updates at which the history has `key`, each with its value from JSON."""
        return [(record["update"], record[key]) for record in self.history if key in record]

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        try:
            path = find_checkpoint(self.path)
        except UserError:
            return None
        try:
            return Checkpoint(path)
        except UserError as error:
            if not self._has_records or not self.path.is_dir():
                raise
            logger.warning("the report does without the checkpoint: %s", error)
            return None

    @cached_property
    def trained(self) -> TrainedModel | None:
        """The model is None for a run of another task, whose checkpoint does not describe it."""
        data_bins = [self._data] if self._data else []
        try:
            if self.checkpoint is not None and self.checkpoint.description(*data_bins):
                return TrainedModel.from_checkpoint(self.checkpoint, *data_bins)
        except UserError as error:
            logger.warning("the report does without the model: %s", error)
        return None

    def setting(self, section: str, *names: str) -> str:
        """Return the first of some training flags that is set in the checkpoint, or else ""."""
        stored = values_of(self.checkpoint.flags(section)) if self.checkpoint else {}
        return next((str(stored[name]) for name in names if stored.get(name)), "")

    @cached_property
    def loss_is_per_token(self) -> bool:
        """A criterion counts tokens if it logs a perplexity, or is one that is known to."""
        if self.setting("optimization", "sentence_avg"):
            return False
        criterion = self.setting("criterion", "_name", "criterion")
        has_perplexity = any("ppl" in stats for _, stats in self.series("valid"))
        return has_perplexity or criterion.endswith(("cross_entropy", "masked_lm"))

    def training_loss(self) -> tuple[Series, str]:
        """Return the curve and its unit. The history has it in nats, and validations in bits."""
        if not self.loss_is_per_token:
            return self.series("loss"), "loss, as the criterion computes it"
        return [(update, nats / math.log(2)) for update, nats in self.series("loss")], _BITS_A_TOKEN

    def validation_loss(self) -> tuple[str, str]:
        """Return the key of the loss among the validations' statistics, and its unit."""
        if any("nll_loss" in stats for _, stats in self.series("valid")):
            return "nll_loss", _BITS_A_TOKEN
        return "loss", _BITS_A_TOKEN if self.loss_is_per_token else "loss, as the criterion logs it"

    @cached_property
    def gates(self) -> dict[str, StackUse]:
        return describe_layers(self.trained.model) if self.trained else {}

    @cached_property
    def scores(self) -> Evaluation | None:
        return Evaluation.find(self.folder) or Evaluation.find(self.folder, "valid")

    @cached_property
    def tradeoff(self) -> Tradeoff | None:
        try:
            return Tradeoff.load(self.folder) if (self.folder / TRADEOFF_FILE).exists() else None
        except UserError as error:
            logger.warning("the report does without the trade-off: %s", error)
            return None

    @cached_property
    def lca_losses(self) -> list[str]:
        has_store = (self.folder / lca_store.FILE).exists()
        return sorted(lca_store.Store(self.folder).last_updates()) if has_store else []

    def lca(self, by: str) -> lca.View | None:
        if by not in self._lca_views and self.lca_losses:
            self._lca_views[by] = lca.view(self.folder, by)
        view = self._lca_views.get(by)
        return None if view is None or view.groups == [lca.OTHER] else view

    def facts(self) -> dict[str, str]:
        """Return each fact that the run can tell, by its label."""
        found = {"Updates": f"{self.history[-1]['update']:,}"} if self.history else {}
        if (checkpoint := self.checkpoint) is not None:
            count = (
                parameters_in_use(self.trained.model)
                if self.trained
                else summary.count_parameters(checkpoint.weights)
            )
            found |= {
                "Checkpoint": f"{checkpoint.path.name}, update {checkpoint.updates:,}",
                "Task": self.setting("task", "_name", "task"),
                "Architecture": self.setting("model", "arch", "_name"),
                "Parameters": f"{count:,}",
            }
        if self.scores is not None and "bleu" in self.scores.signatures:
            found[f"BLEU on {self.scores.split}"] = f"{self.scores.mean('bleu'):.2f}"
        found |= summary.best_validations(self.series("valid"), self.loss_is_per_token)
        return {label: fact for label, fact in found.items() if fact}

    def samples(self) -> list[SampleTranslation]:
        """Return translations that are evenly spaced, and so not chosen for their quality."""
        if self.scores is not None:
            kinds = ("sources", "hypotheses", "references")
            return [
                SampleTranslation(pair, *(each.texts[kind][line] for kind in kinds))
                for pair, each in self.scores.pairs.items()
                for line in _spaced(len(each.texts["sources"]), len(self.scores.pairs))
            ]
        if not (self.checkpoint and self.trained and self.trained.description.task == TRANSLATION):
            return []
        try:
            return self._translate(self.trained, DataBin(self._data or self.checkpoint.data_bin))
        except UserError as error:
            if self._data is not None:
                raise
            logger.warning("%s gets no sample translations without --data: %s", self.path, error)
            return []

    def _translate(self, trained: TrainedModel, data: DataBin) -> list[SampleTranslation]:
        translator = Translator(FairseqEngine(trained, "cpu")).for_corpus(data)
        pairs = trained.description.pairs
        samples = []
        for pair in pairs:
            sources, references = read_split(translator, data, "valid", pair)
            for line in _spaced(len(sources), len(pairs)):
                translation = translator.translate(sources[line], *pair)
                samples.append(
                    SampleTranslation(str(pair), sources[line], translation, references[line])
                )
        return samples


def _spaced(lines: int, pairs: int) -> list[int]:
    count = min(lines, max(1, _SAMPLES // pairs))
    return [(2 * index + 1) * lines // (2 * count) for index in range(count)]
