"""Keeps the reference sentences of ``--gates-from input`` in step with the encoder."""

import math
from collections.abc import Iterator

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.depth.flags import GateFlags
from fairseq_ext.data.spaced import fitting_examples, spaced_batches
from fairseq_ext.errors import UserError
from fairseq_ext.methods.depth.routing import REFERENCE_SENTENCES
from fairseq_ext.methods.host import upload
from fairseq_ext.models.flags import flag
from fairseq_ext.nn.rows import row_names

_INTERVAL = 10  # updates; it grows with the reference, so that its cost an update does not
_BATCH_TOKENS = 4096


@register_callback("gate_reference")
class GateReference(Callback):
    order = 80  # after all that changes the encoder at the end of an update

    def is_on(self) -> bool:
        return self.training.blueprint.read(GateFlags).gates_from == "input"

    def conflicts(self) -> Iterator[str]:
        asked = [flag(name) for name in ("lca", "prune_by_lca") if self.training.is_given(name)]
        if any(getattr(each.flags, "prune_by", None) == "lca" for each in self.training.callbacks):
            asked.append("--prune-by lca")
        for method in asked:
            yield (
                f"{method} cannot allocate the loss under --gates-from input, "
                "where it jumps whenever a sentence changes its layers"
            )

    def on_model(self, model: BaseFairseqModel) -> None:
        # Drawn now, while no thread of fairseq's is seeding numpy to load its own batches.
        self.model, self.gates, settings = model, model.decoder.gates, self.training.settings
        text = self.training.task.probe_dataset(settings.train_subset)
        fitting = fitting_examples(text, model.max_positions())
        rows = row_names(list(map(str, text.pairs)), model.args.gates_by)
        owners = rows.positions_in(self.gates.names)[text.locate(fitting)[0]]
        count, tokens = self.gates.reference.size(1), settings.max_tokens or _BATCH_TOKENS
        self.sources = []
        for row, name in enumerate(self.gates.names):
            if not len(own := fitting[owners == row]):
                raise UserError(f"no training sentence of {name} is short enough for this model")
            for batch in spaced_batches(text, own, count, tokens):
                self.sources.append((batch["net_input"]["src_tokens"], batch["pairs"]))
        self.interval = _INTERVAL * math.ceil(len(self.gates.names) * count / REFERENCE_SENTENCES)

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        if not self.training.resumed:
            self._refresh()

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        if update % self.interval == 0:
            self._refresh()

    @torch.no_grad()
    def _refresh(self) -> None:
        """Every worker encodes the same sentences, without dropout, and so they agree."""
        model, reference, was_training = self.model, self.gates.reference, self.model.training
        model.eval()
        try:
            summaries = [
                model.encoder.encode(upload(tokens, reference.device), pairs).summaries()
                for tokens, pairs in self.sources
            ]
        finally:
            model.train(was_training)
        reference.copy_(torch.cat(summaries).view_as(reference))
