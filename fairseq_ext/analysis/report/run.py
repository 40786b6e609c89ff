"""All that a run folder holds. Each part is read when it is first asked for, and may be missing."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_ext.analysis import lca
from fairseq_ext.analysis.layers import describe_layers
from fairseq_ext.analysis.scores import read_split
from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats import journal, lca_store
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.formats.scores import Evaluation
from fairseq_ext.models.sharing import parameters_in_use
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.serving.translator import Translator

logger = logging.getLogger(__name__)

_SAMPLES = 8  # shared among the pairs, of which each gets at least one

Sample = tuple[str, str, str, str]
"""A pair, a source, its translation and its reference."""


class Run:
    def __init__(self, path: Path, data: Path | None = None) -> None:
        if not path.exists():
            raise UserError(f"there is no run at {path}")
        self.path, self._data = path, data
        self.folder = path if path.is_dir() else path.parent
        self._lca_views: dict[str, lca.View] = {}
        self.history = journal.Journal(self.folder / journal.HISTORY).read()
        self.gradients = journal.Journal(self.folder / journal.GRADIENT_STATS).read()
        if not (self.history or self.checkpoint or self.lca_losses or self.scores):
            raise UserError(f"{path} holds no run: give the --save-dir of fairseq-train")

    def series(self, key: str) -> list[tuple[int, Any]]:
        """The updates at which the history has `key`, and its values."""
        return [(record["update"], record[key]) for record in self.history if key in record]

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        try:
            path = find_checkpoint(self.path)
        except UserError:
            return None
        return Checkpoint(path)

    @cached_property
    def trained(self) -> TrainedModel | None:
        data_bins = [self._data] if self._data else []
        return (
            TrainedModel.from_checkpoint(self.checkpoint, *data_bins) if self.checkpoint else None
        )

    @cached_property
    def gates(self) -> dict[str, dict[str, Any]]:
        return describe_layers(self.trained.model) if self.trained else {}

    @cached_property
    def scores(self) -> Evaluation | None:
        return Evaluation.find(self.folder) or Evaluation.find(self.folder, "valid")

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
        facts = {"Updates": f"{self.history[-1]['update']:,}"} if self.history else {}
        if self.trained is not None and self.checkpoint is not None:
            facts |= {
                "Checkpoint": f"{self.checkpoint.path.name}, update {self.checkpoint.updates:,}",
                "Task": self.trained.description.task,
                "Architecture": self.trained.args.arch,
                "Parameters": f"{parameters_in_use(self.trained.model):,}",
            }
        return facts

    def samples(self) -> list[Sample]:
        """Evenly spaced, and so not chosen for their quality."""
        if self.scores is not None:
            kinds = ("sources", "hypotheses", "references")
            return [
                (pair, *(each.texts[kind][line] for kind in kinds))  # type: ignore[misc]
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

    def _translate(self, trained: TrainedModel, data: DataBin) -> list[Sample]:
        translator, pairs = Translator(FairseqEngine(trained, "cpu")), trained.description.pairs
        samples = []
        for pair in pairs:
            sources, references = read_split(translator, data, "valid", pair)
            for line in _spaced(len(sources), len(pairs)):
                translation = translator.translate(sources[line], *pair)
                samples.append((str(pair), sources[line], translation, references[line]))
        return samples


def _spaced(lines: int, pairs: int) -> list[int]:
    count = min(lines, max(1, _SAMPLES // pairs))
    return [(2 * index + 1) * lines // (2 * count) for index in range(count)]
