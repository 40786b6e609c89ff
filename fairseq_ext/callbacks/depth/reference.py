"""Keeps the reference sentences of ``--gates-from input`` in step with the encoder."""

from collections.abc import Iterator

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.depth import greedy
from fairseq_ext.callbacks.depth.flags import GateFlags
from fairseq_ext.errors import UserError
from fairseq_ext.methods.depth.routing import REFERENCE_SENTENCES
from fairseq_ext.methods.host import upload
from fairseq_ext.models.decoder import source_summaries
from fairseq_ext.models.flags import flag, read_flags, values_of
from fairseq_ext.models.stack import row_names
from fairseq_ext.models.transformer import is_our_transformer

_INTERVAL = 10  # updates
_BATCH_TOKENS = 4096


@register_callback("gate_reference")
class GateReference(Callback):
    order = 80  # after all that changes the encoder at the end of an update

    def is_on(self) -> bool:
        args = self.training.model_flags
        return is_our_transformer(args) and read_flags(GateFlags, args).gates_from == "input"

    def conflicts(self) -> Iterator[str]:
        for name in ("lca", "prune_by_lca"):
            if values_of(self.training.task_flags).get(name):
                yield (
                    f"{flag(name)} cannot allocate the loss under --gates-from input, "
                    "where it jumps whenever a sentence changes its layers"
                )

    def on_model(self, model: BaseFairseqModel) -> None:
        # Drawn now, while no thread of fairseq's is seeding numpy to load its own batches.
        self.model, settings = model, self.training.settings
        text = self.training.task.probe_dataset(settings.train_subset)
        fitting = greedy.fitting_examples(text, model)
        if not len(fitting):
            raise UserError("no training sentence is short enough for this model")
        tokens = settings.max_tokens or _BATCH_TOKENS
        batches = greedy.spaced_batches(text, fitting, REFERENCE_SENTENCES, tokens)
        self.sources = [(batch["net_input"]["src_tokens"], batch["pairs"]) for batch in batches]
        pairs = [pair for batch in batches for pair in batch["pairs"]]
        self.names = row_names(pairs, model.args.gates_by)

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        if not self.training.resumed:
            self._refresh()

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        if update % _INTERVAL == 0:
            self._refresh()

    @torch.no_grad()
    def _refresh(self) -> None:
        """Every worker encodes the same sentences, without dropout, and so they agree."""
        model, gates, was_training = self.model, self.model.decoder.gates, self.model.training
        model.eval()
        try:
            summaries = [
                source_summaries(model.encoder(upload(tokens, gates.phases.device), pairs=pairs))
                for tokens, pairs in self.sources
            ]
        finally:
            model.train(was_training)
        gates.set_reference(self.names, torch.cat(summaries))
