"""``--muir-keep-earlier``: a run adds pairs or domains to a model, and changes none of its own.

The pairs or domains that one run learns are a stage.
"""

import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from fairseq_ext.callbacks.context import Origin, Training
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.description import MULTITASK, TRANSLATION, Description
from fairseq_ext.methods.muir.sequence import grown_state
from fairseq_ext.models.flags import flag
from fairseq_ext.models.transformer import is_our_transformer
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.nn.rows import row_name
from fairseq_ext.text.languages import Pair

FLAG = "--muir-keep-earlier"
# Fine-tuning may change these, but here they would change the earlier pairs' output.
_SHARED_BY_STAGES = re.compile(r"share_.*|adanorm_.*|.*_deepnorm_alpha|.*_latent_layer")


def _tasks(description: Description) -> list[str]:
    return list(description.domains) or sorted(map(str, description.pairs))


class Sequence:
    def __init__(self, training: Training, origin: Origin) -> None:
        assert training.description and origin.description and origin.description.muir
        self.training, self.origin = training, origin
        self.new, self.old = training.description, origin.description
        self.old_pool = origin.description.muir
        stages = self.old_pool.get("stages") or [_tasks(self.old)]
        self.earlier: list[list[str]] = stages[:-1] if origin.resuming else stages
        self.kept = [task for stage in self.earlier for task in stage]
        self.added = [task for task in _tasks(self.new) if task not in self.kept]

    def conflicts(self) -> Iterator[str]:
        old, new, path = self.old, self.new, self.origin.path
        is_transformer = new.task == TRANSLATION and is_our_transformer(self.training.model_flags)
        if not (is_transformer or new.task == MULTITASK):
            yield f"{FLAG} needs --task {MULTITASK}, or {TRANSLATION} with one of our Transformers"
        elif old.task != new.task:
            yield f"{path} needs --task {old.task}"
        elif self.origin.resuming and not self.earlier:
            yield f"{path} began without {FLAG}: use a new --save-dir, with --finetune-from-model"
        elif not self.added:
            yield f"{FLAG} has nothing to add: {path} has learned {', '.join(self.kept)}"
        elif is_transformer:
            yield from self._language_conflicts()
        if self.old_pool["mode"] in ("classical", "adapters"):
            yield f"{FLAG} needs contexts, and --muir-mode {self.old_pool['mode']} has none"

    def _language_conflicts(self) -> Iterator[str]:
        old, new, path = self.old, self.new, self.origin.path
        words = [(each.source_words, each.target_words, each.subword_model) for each in (old, new)]
        if words[0] != words[1]:
            yield (
                f"{FLAG} needs the vocabulary of {path}: make the data-bin with "
                f"fairseq-ext prepare --subword-model {path.parent} --keep-vocabulary"
            )
        added = list(map(Pair.parse, self.added))
        marks = {pair.target: (old.source_end(pair), old.decoder_start(pair)) for pair in added}
        if len(set(marks.values())) < len(marks):
            yield (
                f"{path} has no tokens to tell the targets {', '.join(marks)} apart, and {FLAG} "
                "adds none: give each a run of its own"
            )

    def describe(self) -> list[list[str]]:
        """Make the run's description that of the whole model, and return its stages."""
        old, new = self.old, self.new
        earlier_pairs = [pair for pair in old.pairs if str(pair) in self.kept]
        new.pairs = earlier_pairs + [pair for pair in new.pairs if str(pair) in self.added]
        # The order of the domains is that of their locations.
        kept = {name: outputs for name, outputs in old.domains.items() if name in self.kept}
        if changed := [name for name in kept if new.domains.get(name, kept[name]) != kept[name]]:
            raise UserError(f"{self.origin.path} learned {changed[0]} from data of another size")
        new.domains = kept | new.domains
        # One more token would change every pair's softmax.
        new.language_tokens = old.language_tokens
        new.decoder_langtok, new.encoder_langtok = old.decoder_langtok, old.encoder_langtok
        return [*self.earlier, self.added]

    def on_model(self, model: Any) -> int:
        """Freeze the earlier domains' networks. Returns how many locations are to be kept."""
        self.model, pool = model, model.muir
        if self.new.task == TRANSLATION:
            refuse("cannot train with these flags", self._changes_to_earlier_pairs())
            return len(self.earlier) * sum(pool.sizes)
        for name in self.kept:
            getattr(model, name).requires_grad_(False)
        sizes = zip(pool.sites, pool.sizes, strict=True)
        return sum(size for site, size in sizes if site.model in self.kept)

    def _changes_to_earlier_pairs(self) -> Iterator[str]:
        if gates_of(self.model):
            yield f"{FLAG} does not work with gates or --train-depths"
        for name in filter(_SHARED_BY_STAGES.fullmatch, self.origin.model_flags):
            was, now = self.origin.model_flags[name], getattr(self.model.args, name, None)
            if (was or now) and was != now:
                yield f"{FLAG} cannot change {flag(name)}, which is {was} in {self.origin.path}"

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Turn the earlier model's `weights` into those with which the whole one starts."""
        model, pool, path = self.model, self.model.muir, self.origin.path
        if "muir.scaled_modules" not in weights:
            raise UserError(f"{FLAG} needs a checkpoint of the run, and {path} is a compact export")
        modules = weights["muir.scaled_modules"]
        if not modules.to(pool.scaled_modules.dtype).to(modules.dtype).equal(modules):
            raise UserError(
                f"--fp16 or --bf16 would round the weights of {path}, which {FLAG} is to keep: "
                "train in its precision, or with --amp"
            )
        if self.origin.resuming:
            return
        earlier = {k.removeprefix("muir."): v for k, v in weights.items() if k.startswith("muir.")}
        by = self.old_pool["contexts_by"]
        start_row = row_name(self.earlier[-1][0], by) if by else ""
        grown = grown_state(pool, earlier, self.old_pool["rows"], start_row)
        weights.update({f"muir.{name}": tensor for name, tensor in grown.items()})
        if self.new.task == TRANSLATION:
            shelf = model.earlier_pairs.newest_shelf(weights)
            weights.update({f"earlier_pairs.{name}": tensor for name, tensor in shelf.items()})
        for name, fresh in model.state_dict().items():
            if name.partition(".")[0] in self.added:
                weights[name] = fresh
