"""Plans the cuts, and makes each when it is due. All workers cut alike."""

import logging
from collections.abc import Iterator
from typing import Any

from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from torch import Tensor

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.pruning import checks
from fairseq_ext.callbacks.pruning.flags import PruningFlags, flag_conflicts, score_of
from fairseq_ext.callbacks.pruning.probes import Probes, validation_sampler
from fairseq_ext.callbacks.pruning.scores import SCORES, Score, ScoreState
from fairseq_ext.errors import refuse
from fairseq_ext.formats.description import Description, LayerSizes
from fairseq_ext.models.flags import declared_in
from fairseq_ext.surgery.blocks import FFN, HEADS, Block
from fairseq_ext.surgery.selection import Quota, plan_cuts, plan_quotas, survivors
from fairseq_ext.surgery.units import blocks_of, cuts_for, keep_units, resize, sizes_of

logger = logging.getLogger(__name__)

_CANNOT = "cannot train with these flags"


@register_callback("pruning")
class Pruning(Callback):
    flags: PruningFlags = PruningFlags()
    order = 55  # after LCA has recorded the update
    needs_whole_weights = "pruning"

    def __init__(self) -> None:
        self.quotas: list[Quota] = []
        self.cuts: list[int] = []
        """The model is cut after each of these updates."""
        self.cuts_made = 0
        self.score: Score | None = None
        self._stored: ScoreState = {}

    @classmethod
    def shape_model(cls, model: BaseFairseqModel, description: Description) -> None:
        if description.layer_sizes is not None:
            resize(model, description.layer_sizes)

    @property
    def _inherited_sizes(self) -> dict[str, list[LayerSizes]] | None:
        origin = self.training.origin
        return origin.description.layer_sizes if origin and origin.description else None

    @property
    def _is_pruning(self) -> bool:
        return self.cuts_made < len(self.cuts)

    def is_on(self) -> bool:
        """A run that starts from a pruned model has its sizes, and finishes what it resumes."""
        return super().is_on() or self._inherited_sizes is not None

    def conflicts(self) -> Iterator[str]:
        if self.training.is_given("muir"):
            yield "--muir generates whole matrices, so it works with no pruned heads or units"
        # Whether a resumed run has flags of its own is known only when its state is loaded.
        if super().is_on() and not (self.training.resumed and self._inherited_sizes):
            yield from flag_conflicts(self.flags)
            yield from checks.run_conflicts(self.flags, self.training)

    def describe(self, description: Description) -> None:
        description.layer_sizes = self._inherited_sizes

    def on_model(self, model: BaseFairseqModel) -> None:
        self.model = model
        self._record_sizes()

    def _record_sizes(self) -> None:
        assert self.training.description is not None
        self.training.description.layer_sizes = sizes_of(self.model)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stored = PruningFlags(**state["flags"])
        refuse(
            "a resumed run keeps its pruning; for another, use a new --save-dir, perhaps with "
            "--finetune-from-model",
            checks.changed_flags(self.flags, stored),
        )
        self.flags = stored
        self.quotas = [Quota(**each) for each in state["quotas"]]
        self.cuts, self.cuts_made, self._stored = state["cuts"], state["cuts_made"], state["score"]

    def on_length(self, updates: int) -> None:
        self._plan(updates)
        if self._is_pruning and updates < self.cuts[-1]:
            logger.warning("the run ends before its last cut: no checkpoint will rank as best")

    def _plan(self, updates: int) -> None:
        """By default the cuts lie from a tenth to three tenths of the updates that are to come."""
        flags, resumed = self.flags, self.training.resumed
        if not super().is_on() or (self.cuts and not self._is_pruning):
            return
        refuse(_CANNOT, [*flag_conflicts(flags), *checks.run_conflicts(flags, self.training)])
        if self.cuts:
            return
        now = resumed.updates if resumed else 0
        start, end = flags.prune_start_update, flags.prune_end_update
        if min(start or now + 1, end or now + 1) <= now:
            refuse(_CANNOT, [f"the run is at update {now}, so the cuts must come after that"])
        end = end or max(start or 0, now + max(1, (updates - now) * 3 // 10))
        start = start or now + max(1, (end - now) // 3)
        fractions = {HEADS: flags.prune_heads, FFN: flags.prune_ffn}
        self.quotas = plan_quotas(blocks_of(self.model), fractions, flags.prune_layout == "even")
        refuse(_CANNOT, checks.idle_fractions(flags, self.quotas))
        self.cuts = plan_cuts(start, end, flags.prune_cuts)
        logger.info("pruning by %s after updates %s", score_of(flags), self.cuts)

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        self._plan(update)  # only a run without a known length has no plan yet
        if self._is_pruning:
            kind = SCORES[str(score_of(self.flags))]
            sampler = validation_sampler(self.training, self.model) if kind.reads_text else None
            probes = Probes(self.training, self.model, criterion, optimizer, sampler)
            self.score, self._stored = kind(probes, self._blocks(), self._stored), {}

    def _blocks(self) -> list[Block]:
        named = {name for quota in self.quotas for name in quota.blocks}
        return [block for block in blocks_of(self.model) if block.name in named]

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        if self.score is None:
            return
        is_due = update >= self.cuts[self.cuts_made]
        if is_due or update % self.flags.prune_window == 0:
            self.score.end_window(update)
        if is_due:
            self._cut(self.score, update)

    def _cut(self, score: Score, update: int) -> None:
        worth = {name: each.cpu() for name, each in score.worth(update).items()}
        kept: dict[str, Tensor] = {}
        for quota in self.quotas:
            if going := quota.at_cut(self.cuts_made, len(self.cuts)):
                kept |= survivors({name: worth[name] for name in quota.blocks}, going, quota.bundle)
        if kept:
            with self.training.around(lambda callback: callback.around_jump()):
                with self.training.cutting(cuts_for(self.model, kept)):
                    keep_units(self.model, kept)
                self._record_sizes()
        self.cuts_made += 1
        self._log_cut(update)
        if self._is_pruning:
            score.after_cut(self._blocks(), kept)
        else:
            self.score = None

    def _log_cut(self, update: int) -> None:
        units = self.record()["units"]
        logger.info(
            "update %d: cut %d of %d leaves %d heads, %d feed-forward units and %s parameters",
            *(update, self.cuts_made, len(self.cuts), units[HEADS], units[FFN]),
            f"{sum(each.numel() for each in self.model.parameters()):,}",
        )
        for stack, layers in sizes_of(self.model).items() if not self._is_pruning else ():
            for index, layer in enumerate(layers):
                heads = ", ".join(f"{name} heads {kept}" for name, kept in layer["heads"].items())
                logger.info("%s layer %d keeps %s and %d units", stack, index, heads, layer["ffn"])

    def is_shippable(self) -> bool:
        return not self._is_pruning

    def record(self) -> dict[str, dict[str, int]]:
        blocks = blocks_of(self.model)
        return {"units": {k: sum(b.units for b in blocks if b.kind == k) for k in (HEADS, FFN)}}

    def state_dict(self) -> dict[str, object]:
        if not self.cuts:
            return {}
        return {
            "flags": {f.name: getattr(self.flags, f.name) for f in declared_in(PruningFlags)},
            "quotas": [quota._asdict() for quota in self.quotas],
            "cuts": self.cuts,
            "cuts_made": self.cuts_made,
            "score": self._stored if self.score is None else self.score.state_dict(),
        }
