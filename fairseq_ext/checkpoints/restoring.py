"""Fits the checkpoint that a run resumes or fine-tunes to the model that it trains."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import StateDict
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import EOS, Description
from fairseq_ext.formats.languages import list_pairs
from fairseq_ext.methods.depth.schedule import Schedule
from fairseq_ext.models.base import gates_of
from fairseq_ext.models.config import STACKS, flag, gate_schedule

logger = logging.getLogger(__name__)

_PER_STACK = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads", "normalize_before")
_SHAPE_OF_NETWORK = (
    *(f"{stack}_{name}" for stack in STACKS for name in (*_PER_STACK, "learned_pos")),
    "activation_fn",
    "norm_type",
    "norm_scope",
    "residual",
    "layernorm_embedding",
    "no_scale_embedding",
)
_MEANING_OF_GATES = (
    "encoder_latent_layer",
    "decoder_latent_layer",
    "gates_by",
    "gate_lr_scale",
    "soft_select",
)
_TIES = ("share_all_embeddings", "share_decoder_input_output_embed")
_VOCABULARY_MODULES = ("embed_tokens", "output_projection", "fc_out")


class Restoration:
    """fairseq shows the model only a checkpoint's weights, so this reads the rest beforehand."""

    def __init__(self, path: Path, resuming: bool, new: Description, data: str) -> None:
        checkpoint = Checkpoint(path)
        self.path = path
        self.resuming = resuming
        self.updates = checkpoint.updates
        self.old_args = vars(checkpoint.settings("model"))
        if self.old_args:  # a stock Transformer has neither flag
            self.old_args = {"norm_type": "layernorm", "residual": "plain"} | self.old_args
        self.new = new
        plain = Description(new.pairs, new.source_words, new.target_words)
        self.old = checkpoint.description(Path(data.split(":")[0])) or plain

    @classmethod
    def find(cls, flags: Any, new: Description, data: str) -> "Restoration | None":
        """For the checkpoint that fairseq is about to load, given its checkpoint `flags`."""
        suffix = flags.checkpoint_suffix or ""
        path = Path(flags.save_dir, f"checkpoint_last{suffix}.pt")
        if flags.restore_file != "checkpoint_last.pt":
            path = Path(flags.restore_file.replace(".pt", f"{suffix}.pt"))
        elif not path.exists() and flags.continue_once:
            path = Path(flags.continue_once)
        elif not path.exists() and flags.finetune_from_model:
            return cls(Path(flags.finetune_from_model), False, new, data)
        return cls(path, not flags.reset_optimizer, new, data) if path.exists() else None

    def conflicts(self, args: Any) -> Iterator[str]:
        new_args = vars(args) if isinstance(args, Namespace) else {}
        for name in _SHAPE_OF_NETWORK + (_MEANING_OF_GATES if self.resuming else ()):
            old, new = self.old_args.get(name), new_args.get(name)
            if None not in (old, new) and old != new and not new_args.get(f"{name}_to_keep"):
                hint = " (--post-norm turns it off)" if name.endswith("normalize_before") else ""
                yield f"{flag(name)} is {old} in {self.path}, but {new} here{hint}"
        if self.old_args and not self.old_args.get(_TIES[0]):
            for name in _TIES:
                if new_args.get(name) and not self.old_args.get(name):
                    yield f"{flag(name)} would tie matrices that differ in {self.path}"
        yield from self._sharing_conflicts()
        if self.old.domains != self.new.domains:
            yield f"{self.path} has other domains or data, {self.old.domains}: use a new --save-dir"
        if self.resuming:
            way_out = "use a new --save-dir, with --finetune-from-model to start from it"
            if set(self.old.pairs) != set(self.new.pairs):
                yield f"{self.path} is a run on {list_pairs(self.old.pairs)}: {way_out}"
            elif any(self.old.symbols(side) != self.new.symbols(side) for side in STACKS):
                yield f"{self.path} has another vocabulary than this data-bin: {way_out}"

    def _sharing_conflicts(self) -> Iterator[str]:
        old, new = self.old.muir, self.new.muir
        if old is None and new is not None:
            yield f"{self.path} has plain weights, which --muir cannot start from"
        elif old is not None and new is None:
            yield f"{self.path} was trained with --muir: pass it, or export plain weights first"
        elif old is not None and new is not None:
            for name in (name for name in old if old[name] != new[name]):
                what = "the languages with contexts" if name == "rows" else flag(f"muir_{name}")
                yield f"{what}: {old[name]} in {self.path}, but {new[name]} here"

    def attach(self, model: Any) -> None:
        """Have `model` adapt the next weights that it is given."""

        def adapt(_: Any, weights: StateDict, *rest: Any) -> None:
            hook.remove()
            if self.resuming:
                self._keep_schedule(model, weights)
            else:
                self._carry_vocabulary(model, weights)
                self._carry_gates(model, weights)

        hook = model.register_load_state_dict_pre_hook(adapt)

    def _keep_schedule(self, model: Any, weights: StateDict) -> None:
        """A larger ``--max-update`` must not move the phases; only their own flags do."""
        for stack in gates_of(model):
            key = f"{stack}.gates.phases"
            if key in weights:
                stored = Schedule(*weights[key].tolist())
                weights[key] = torch.tensor(gate_schedule(model.args, stored))

    def _carry_vocabulary(self, model: Any, weights: StateDict) -> None:
        """Match rows by symbol. A new language's token starts as the old start symbols did."""
        for key, fresh in model.state_dict().items():
            side, module = [*key.split("."), ""][:2]
            if side not in STACKS or module not in _VOCABULARY_MODULES or key not in weights:
                continue
            old_rows = {symbol: row for row, symbol in enumerate(self.old.symbols(side))}
            if len(weights[key]) != len(old_rows):
                raise UserError(
                    f"{self.path} has {len(weights[key])} symbols in {key}, but the dictionary "
                    f"has {len(old_rows)}: fine-tune on the data-bin that it was trained with"
                )
            stored = weights[key].to(fresh)
            starts = [old_rows[symbol] for symbol in self.old.language_tokens or [EOS]]
            symbols = self.new.symbols(side)
            weights[key] = carried = fresh.clone()
            for row, symbol in enumerate(symbols):
                if symbol in old_rows:
                    carried[row] = stored[old_rows[symbol]]
                elif symbol in self.new.language_tokens and module == "embed_tokens":
                    carried[row] = stored[starts].mean(0)
            known = sum(symbol in old_rows for symbol in symbols)
            logger.info("%s: %d of %d rows come from %s", key, known, len(symbols), self.path)

    def _carry_gates(self, model: Any, weights: StateDict) -> None:
        """Rows that the checkpoint has keep their logits. All go through the phases again."""
        stored = {key: weights.pop(key) for key in list(weights) if ".gates." in key}
        for stack, gates in gates_of(model).items():
            for key, fresh in gates.state_dict(prefix=f"{stack}.gates.").items():
                weights[key] = fresh
                if key.endswith("scaled_logits") and key in stored:
                    rescale = self.old_args["gate_lr_scale"] / gates.lr_scale
                    weights[key] = stored.pop(key) * rescale
        if unused := [key.split(".")[3] for key in stored if key.endswith("scaled_logits")]:
            logger.warning("this model has no place for the gates of %s", ", ".join(unused))
