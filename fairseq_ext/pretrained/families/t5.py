"""T5, Flan-T5 and mT5, which read their task as text, and MADLAD-400 with its tags (``<2de>``)."""

import copy
import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch

from fairseq_ext.formats.description import Description
from fairseq_ext.methods.norms import RMS_NORM
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.flags import Section, values_of
from fairseq_ext.pretrained.family import Family, Flags, Weights, layout
from fairseq_ext.pretrained.rows import PAD, symbols_by_row
from fairseq_ext.pretrained.tokenizer_files import write_t5_tokenizer
from fairseq_ext.text.framing import BOS, EOS, TARGET, Framing, new_framing, prefix_of
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import WORD_START

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedModel

    from fairseq_ext.pretrained.family import Config, Tokenizer

logger = logging.getLogger(__name__)

_TASK = re.compile(r"translation_(\w+?)_to_(\w+)")
_TAG = re.compile(r"<2([a-z]{2,3}(?:[_-]\w+)*)>")
_USUAL_POSITIONS = 512  # relative positions set no limit, but the models were trained up to this
_POSITIONS = "block.0.layer.0.SelfAttention.relative_attention_bias"
_PROJECTIONS = {"q_proj": "q", "k_proj": "k", "v_proj": "v", "out_proj": "o"}


class T5(Family):
    name = model_type = "t5"
    model_class = "T5ForConditionalGeneration"
    tokenizer_class = "T5Tokenizer"
    fixed_flags = layout(pre_norm=True, learned_positions=False) | {
        "norm_type": RMS_NORM,
        "no_biases": True,
        "attention_scale": 1.0,
        "no_scale_embedding": True,
        "shun_padding": True,
    }
    free_flags: ClassVar[tuple[str, ...]] = ("ffn_glu", "share_input_embeddings", "scale_output")
    starts_from_padding = True
    activation_key = "dense_act_fn"
    bias_key = None
    config_keys: ClassVar[Mapping[str, str]] = {
        **{f"{stack}_embed_dim": "d_model" for stack in STACKS},
        **{f"{stack}_ffn_embed_dim": "d_ff" for stack in STACKS},
        **{f"{stack}_attention_heads": "num_heads" for stack in STACKS},
        **dict.fromkeys(("attention_dropout", "activation_dropout", "dropout"), "dropout_rate"),
        "encoder_layers": "num_layers",
        "decoder_layers": "num_decoder_layers",
        "head_width": "d_kv",
        "norm_eps": "layer_norm_epsilon",
        "relative_buckets": "relative_attention_num_buckets",
        "relative_distance": "relative_attention_max_distance",
    }

    # From transformers.

    def tokenizer_obstacles(self, config: "Config", tokenizer: "Tokenizer") -> Iterator[str]:
        symbols = self.vocabulary(tokenizer, "decoder")
        if missing := [symbol for symbol in (PAD, EOS, "<unk>") if symbol not in symbols]:
            yield f"its vocabulary lacks {' and '.join(missing)}"
        elif getattr(config, "decoder_start_token_id", None) not in symbols.values():
            yield "its config.json has no decoder_start_token_id that is in the vocabulary"

    def mend(self, tokenizer: "Tokenizer") -> None:
        """transformers takes row 2 for ``<unk>``, which in MADLAD-400 is the end of the text."""
        backend = tokenizer.backend_tokenizer
        stored = json.loads(backend.to_str())
        if stored["model"]["unk_id"] != tokenizer.unk_token_id:
            stored["model"]["unk_id"] = tokenizer.unk_token_id
            backend.model = type(backend).from_str(json.dumps(stored)).model

    def flags(self, config: "Config") -> dict[str, object]:
        positions = getattr(config, "n_positions", _USUAL_POSITIONS)
        return super().flags(config) | {
            "ffn_glu": config.is_gated_act,
            "scale_output": "scale_output" in self.free_flags and config.scale_decoder_outputs,
            "max_source_positions": positions,
            "max_target_positions": positions,
        }

    def vocabulary(self, tokenizer: "Tokenizer", side: str) -> dict[str, int]:
        """MADLAD-400 calls its padding ``<s>``."""
        rows = tokenizer.get_vocab().items()
        return {PAD if symbol == tokenizer.pad_token else symbol: row for symbol, row in rows}

    def framing(self, config: "Config", tokenizer: "Tokenizer") -> Framing:
        start = str(tokenizer.convert_ids_to_tokens(config.decoder_start_token_id))
        start = BOS if start == tokenizer.pad_token else start
        if tags := _tags(tokenizer):
            *before, _ = tokenizer.tokenize(next(iter(tags.values())))
            opening = (*before, TARGET)
            return new_framing(self.name, source_opening=opening, decoder_start=start, tags=tags)
        prefixes = {str(pair): str(task.get("prefix", "")) for pair, task in _tasks(config).items()}
        symbols = symbols_by_row(tokenizer.get_vocab(), config.vocab_size)
        silent = [symbol for symbol in symbols if symbol.startswith(("<extra_id_", "madeupword"))]
        framing = new_framing(self.name, decoder_start=start)
        return framing | {"prefixes": prefixes, "silent": silent}

    def pairs(self, config: "Config", tokenizer: "Tokenizer") -> list[Pair]:
        """The first T5 answers any other task in German. Flan-T5 only inherited its list."""
        return [] if config.is_gated_act or _tags(tokenizer) else list(_tasks(config))

    def generation(self, original: "PreTrainedModel") -> "GenerationConfig":
        settings, tasks = copy.deepcopy(original.generation_config), _tasks(original.config)
        searches = [{k: v for k, v in task.items() if k != "prefix"} for task in tasks.values()]
        if any(search != searches[0] for search in searches):
            logger.warning("its tasks decode differently, and all follow %s", next(iter(tasks)))
        for name, value in searches[0].items() if searches else ():
            setattr(settings, name, value)
        return settings

    def our_weights(self, theirs: Weights) -> Weights:
        return {ours: theirs[name] for ours, name in _names(theirs).items() if name in theirs}

    # To transformers.

    def export_obstacles(self, args: Section, description: Description) -> Iterator[str]:
        yield from super().export_obstacles(args, description)
        flags, pruned = values_of(args), description.layer_sizes or {}
        units = {layer["ffn"] for layers in pruned.values() for layer in layers}
        if len(units or {flags[f"{stack}_ffn_embed_dim"] for stack in STACKS}) > 1:
            yield f"{self.model_class} has one feed-forward size for both stacks"

    def config(self, flags: Flags, rows: Mapping[str, int], is_tied: bool) -> dict[str, object]:
        settings = super().config(flags, rows, is_tied)
        for name in ("encoder_layerdrop", "decoder_layerdrop", "scale_embedding"):
            del settings[name]
        block = "gated-" * bool(flags["ffn_glu"]) + str(settings[self.activation_key])
        settings["feed_forward_proj"] = "gated-gelu" if block == "gated-gelu_new" else block
        if "scale_output" in self.free_flags:
            settings["scale_decoder_outputs"] = flags["scale_output"]
        return settings | {"n_positions": flags["max_source_positions"]}

    def their_weights(self, ours: Weights) -> Weights:
        weights = {name: ours[key] for key, name in _names(ours).items() if key in ours}
        weights["shared.weight"] = table = weights.pop("encoder.embed_tokens.weight")
        if torch.equal(weights["decoder.embed_tokens.weight"], table):
            del weights["decoder.embed_tokens.weight"]
        return weights

    def finish(self, model: "PreTrainedModel", description: Description, is_tied: bool) -> None:
        """transformers 5 sets ``tie_word_embeddings`` whatever it is told; others rely on it."""
        model.config.tie_word_embeddings = is_tied
        if model.config.num_decoder_layers > model.config.num_layers:
            # transformers 5 sizes the decoder's cache by the encoder, and would fail.
            model.config.use_cache = model.generation_config.use_cache = False
        if description.framing and "prefixes" in description.framing and description.pairs:
            model.config.task_specific_params = {
                f"translation_{p.source}_to_{p.target}": {
                    "prefix": prefix_of(description.framing, p)
                }
                for p in description.pairs
            }

    def typed_opening(self, description: Description, pair: Pair, symbols: list[str]) -> str:
        if description.framing and description.framing["tags"]:
            # The tokeniser starts a word by itself, except before a tag that fine-tuning added.
            return "".join(symbols).replace(f"{WORD_START}<2", "<2") + " "
        return super().typed_opening(description, pair, symbols)

    def write_tokenizer(self, description: Description, folder: Path, pair: Pair) -> None:
        write_t5_tokenizer(description, folder)


class MT5(T5):
    name = model_type = "mt5"
    model_class = "MT5ForConditionalGeneration"
    free_flags = ("ffn_glu", "share_input_embeddings")


def _tasks(config: "Config") -> dict[Pair, Mapping[str, object]]:
    """Return the prefix and the decoding settings of each pair that the configuration lists."""
    listed = getattr(config, "task_specific_params", None) or {}
    return {Pair(*m.groups()): listed[name] for name in listed if (m := _TASK.fullmatch(name))}


def _tags(tokenizer: "Tokenizer") -> dict[str, str]:
    found = sorted(filter(_TAG.fullmatch, tokenizer.get_vocab()))
    return {tag[2:-1].replace("-", "_"): tag for tag in found}


def _names(weights: Weights) -> dict[str, str]:
    """Map our name of each weight to theirs, for a model like `weights`, named in either way."""
    is_gated = any("fc1_linear" in key or "wi_1" in key for key in weights)
    matrices = {"fc1": "wi_0" if is_gated else "wi", "fc1_linear": "wi_1", "fc2": "wo"}
    names = {"decoder.output_projection": "lm_head"}
    for stack, attentions in (
        ("encoder", {"self_attn": "SelfAttention"}),
        ("decoder", {"self_attn": "SelfAttention", "encoder_attn": "EncDecAttention"}),
    ):
        parts = {
            "embed_tokens": "embed_tokens",
            "embed_positions": _POSITIONS,
            "layer_norm": "final_layer_norm",
        }
        layer = {"final_layer_norm": f"{len(attentions)}.layer_norm"}
        layer |= {a: f"{len(attentions)}.DenseReluDense.{b}" for a, b in matrices.items()}
        for place, (ours, theirs) in enumerate(attentions.items()):
            layer[f"{ours}_layer_norm"] = f"{place}.layer_norm"
            layer |= {f"{ours}.{a}": f"{place}.{theirs}.{b}" for a, b in _PROJECTIONS.items()}
        in_layers = (f"{stack}.block.", f"{stack}.layers.")
        for n in dict.fromkeys(key.split(".")[2] for key in weights if key.startswith(in_layers)):
            parts |= {f"layers.{n}.{a}": f"block.{n}.layer.{b}" for a, b in layer.items()}
        names |= {f"{stack}.{ours}": f"{stack}.{theirs}" for ours, theirs in parts.items()}
    return {f"{ours}.weight": f"{theirs}.weight" for ours, theirs in names.items()}
