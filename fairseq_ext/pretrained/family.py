"""What a family of Hugging Face models must say about itself. The defaults fit BART's kin."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from fairseq_ext.formats.description import SPECIAL_SYMBOLS, TRANSLATION, Description
from fairseq_ext.methods.norms import RMS_NORM
from fairseq_ext.models.config import BROUGHT_OPTIONS, STACKS, MethodConfig
from fairseq_ext.models.flags import Section, flag, values_of
from fairseq_ext.pretrained.tokenizer_files import write_json_tokenizer
from fairseq_ext.text.framing import Framing, prefix_of
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedModel
    from transformers import PreTrainedConfig as Config
    from transformers import PreTrainedTokenizerBase as Tokenizer

Weights = dict[str, Tensor]
Flags = Mapping[str, object]
"""The flags of our Transformer, by their names in Python."""

# By transformers' name. The first name of each of ours is the one that an export gets.
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_accurate",
    "gelu_fast": "gelu_accurate",
    "gelu_pytorch_tanh": "gelu_accurate",
    "swish": "swish",
    "silu": "swish",
    "tanh": "tanh",
}
_ACTIVATION_NAMES = {ours: theirs for theirs, ours in reversed(ACTIVATIONS.items())}
_ACTIVATION_NAMES["gelu_fast"] = _ACTIVATION_NAMES["gelu_accurate"]


def layout(
    *, pre_norm: bool, learned_positions: bool, sinusoids: str = "fairseq"
) -> dict[str, object]:
    """Return the flags that a family fixes. Those with learned positions norm the embedding."""
    return {
        **{f"{stack}_normalize_before": pre_norm for stack in STACKS},
        **{f"{stack}_learned_pos": learned_positions for stack in STACKS},
        "layernorm_embedding": learned_positions,
        "sinusoids": sinusoids,
    }


def without_positions(weights: Weights) -> Weights:
    """Drop the tables of fixed positions, which some classes list among their weights."""
    return {key: tensor for key, tensor in weights.items() if "embed_positions" not in key}


class Family:
    name: ClassVar[str]
    model_type: ClassVar[str]
    model_class: ClassVar[str]
    tokenizer_class: ClassVar[str]
    fixed_flags: ClassVar[Mapping[str, object]]
    task: ClassVar[str] = TRANSLATION
    starts_from_padding: ClassVar[bool] = False
    """Such a family's rows are reordered, as `rows` explains."""
    free_flags: ClassVar[tuple[str, ...]] = ()
    """Beside those in `config_keys`, the family can express any value of these flags."""
    activation_key: ClassVar[str] = "activation_function"
    bias_key: ClassVar[str | None] = "final_logits_bias"
    """The name of the output layer's bias, if the family has one."""
    config_keys: ClassVar[Mapping[str, str]] = {
        **{f"{stack}_embed_dim": "d_model" for stack in STACKS},
        **{f"{stack}_ffn_embed_dim": f"{stack}_ffn_dim" for stack in STACKS},
        **{f"{s}_{n}": f"{s}_{n}" for s in STACKS for n in ("layers", "attention_heads")},
        **{name: name for name in ("dropout", "attention_dropout", "activation_dropout")},
        **{f"max_{side}_positions": "max_position_embeddings" for side in ("source", "target")},
    }
    """For each of our flags, the setting of theirs that has the same value."""

    # From transformers.

    def obstacles(self, config: "Config") -> Iterator[str]:
        """Yield every reason why we cannot express this network."""
        if (activation := getattr(config, self.activation_key)) not in ACTIVATIONS:
            yield f"its activation is {activation}, and ours are {', '.join(ACTIVATIONS)}"
        if getattr(config, "quantization_config", None):
            yield "its weights are quantised; convert the model that it was made from"

    def tokenizer_obstacles(self, config: "Config", tokenizer: "Tokenizer") -> Iterator[str]:
        found = tokenizer.convert_ids_to_tokens(list(range(len(SPECIAL_SYMBOLS))))
        if tuple(found) != SPECIAL_SYMBOLS or config.pad_token_id != found.index("<pad>"):
            yield (
                f"its vocabulary starts with {' '.join(map(str, found))} and pads with number "
                f"{config.pad_token_id}, where this family has {' '.join(SPECIAL_SYMBOLS)} and 1"
            )

    def mend(self, tokenizer: "Tokenizer") -> None:
        """Put right, in place, what transformers gets wrong when it loads the tokeniser."""

    def needs_manifest(self, tokenizer: "Tokenizer") -> bool:
        """Tell whether the model has tags whose places only our export's manifest knows."""
        return False

    def flags(self, config: "Config") -> dict[str, object]:
        return {
            **self.fixed_flags,
            **{ours: getattr(config, theirs) for ours, theirs in self.config_keys.items()},
            "activation_fn": ACTIVATIONS[getattr(config, self.activation_key)],
            "no_scale_embedding": not getattr(config, "scale_embedding", False),
        }

    def framing(self, config: "Config", tokenizer: "Tokenizer") -> Framing:
        raise NotImplementedError

    def pairs(self, config: "Config", tokenizer: "Tokenizer") -> list[Pair]:
        return []

    def generation(self, original: "PreTrainedModel") -> "GenerationConfig":
        """Return the settings with which the original is meant to decode."""
        return original.generation_config

    def vocabulary(self, tokenizer: "Tokenizer", side: str) -> dict[str, int]:
        """Return the row of each symbol in the table of the ``encoder`` or the ``decoder``."""
        return tokenizer.get_vocab()

    def subword_models(self, tokenizer: "Tokenizer") -> tuple[bytes, bytes | None]:
        """Return the model that splits the source, and that of the target if it is another."""
        return tokenizer.backend_tokenizer.to_str().encode(), None

    def our_weights(self, theirs: Weights) -> Weights:
        weights = {key.removeprefix("model."): tensor for key, tensor in theirs.items()}
        weights.pop("shared.weight", None)
        weights["decoder.output_projection.weight"] = weights.pop("lm_head.weight")
        if self.bias_key is not None:
            weights["decoder.output_projection.bias"] = weights.pop(self.bias_key).flatten()
        return weights

    # To transformers.

    def export_obstacles(self, args: Section, description: Description) -> Iterator[str]:
        """Yield every reason why the family's class cannot express a model with these flags."""
        flags = values_of(args)
        fixed = {name: getattr(MethodConfig, name) for name in BROUGHT_OPTIONS}
        if flags.get("norm_type") == RMS_NORM:
            fixed["norm_type"] = "layernorm"
        free = {*self.config_keys, *self.free_flags, *["output_bias"] * bool(self.bias_key)}
        for name, value in {**fixed, **self.fixed_flags}.items():
            if name not in free and (flags.get(name) or False) != (value or False):
                state = f"{flags.get(name)}" if flags.get(name) not in (True, False, None) else ""
                verb = "has no" if flags.get(name) else "needs"
                yield f"{self.model_class} {verb} {flag(name)} {state}".rstrip()
        for name in (
            "no_token_positional_embeddings",
            "no_cross_attention",
            "no_decoder_final_norm",
            "adaptive_softmax_cutoff",
        ):
            if flags.get(name):
                yield f"{self.model_class} has no {flag(name)}"
        widths = {flags.get(f"decoder_{name}_dim") for name in ("embed", "output")}
        if self.task == TRANSLATION and widths != {flags["encoder_embed_dim"]}:
            yield f"{self.model_class} has one width throughout"
        if str(flags["activation_fn"]) not in _ACTIVATION_NAMES:
            yield f"transformers has no --activation-fn {flags['activation_fn']}"

    def config(self, flags: Flags, rows: Mapping[str, int], is_tied: bool) -> dict[str, object]:
        """Return the settings of a model with so many `rows` in each stack's table."""
        return {
            **{theirs: flags[ours] for ours, theirs in self.config_keys.items()},
            **{f"{stack}_layerdrop": 0.0 for stack in STACKS},
            self.activation_key: _ACTIVATION_NAMES[str(flags["activation_fn"])],
            "scale_embedding": not flags["no_scale_embedding"],
            "vocab_size": rows["encoder"],
            "tie_word_embeddings": is_tied,
        }

    def their_weights(self, ours: Weights) -> Weights:
        output = ours.pop("decoder.output_projection.weight")
        bias = ours.pop("decoder.output_projection.bias", torch.zeros(len(output)))
        weights = {f"model.{key}": tensor for key, tensor in ours.items()}
        weights["model.shared.weight"] = ours["encoder.embed_tokens.weight"]
        weights["lm_head.weight"] = output
        return weights | ({self.bias_key: bias[None]} if self.bias_key else {})

    def finish(self, model: "PreTrainedModel", description: Description, is_tied: bool) -> None:
        """Add to the configuration of a model that is about to be saved."""

    def typed_opening(self, description: Description, pair: Pair, symbols: list[str]) -> str:
        """Return what a program puts before its text, so that the tokeniser gives `symbols`."""
        return prefix_of(description.framing, pair) or "".join(symbols)

    def source_code(self, description: Description, pair: Pair) -> str | None:
        """Return the ``src_lang`` with which the tokeniser writes the source's tag by itself."""
        return None

    def write_tokenizer(self, description: Description, folder: Path, pair: Pair) -> None:
        code = self.source_code(description, pair)
        write_json_tokenizer(description, folder, self.tokenizer_class, code)
