"""RoBERTa and XLM-R: BART's encoder under other names, with a head before the output layer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, cast

import torch

from fairseq_ext.pretrained.family import Family, Flags, Weights, layout
from fairseq_ext.text.framing import BOS, Framing, new_framing

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Config, Tokenizer

_POSITION_OFFSET = 2  # they count the rows before the first position, and fairseq does not
_TYPES = "roberta.embeddings.token_type_embeddings.weight"
_POSITIONS = "encoder.embed_positions.weight"
_NAMES = (
    ("roberta.embeddings.word_embeddings.", "encoder.embed_tokens."),
    ("roberta.embeddings.position_embeddings.", "encoder.embed_positions."),
    ("roberta.embeddings.LayerNorm.", "encoder.layernorm_embedding."),
    ("roberta.encoder.layer.", "encoder.layers."),
    (".attention.self.query.", ".self_attn.q_proj."),
    (".attention.self.key.", ".self_attn.k_proj."),
    (".attention.self.value.", ".self_attn.v_proj."),
    (".attention.output.dense.", ".self_attn.out_proj."),
    (".attention.output.LayerNorm.", ".self_attn_layer_norm."),
    (".intermediate.dense.", ".fc1."),
    (".output.dense.", ".fc2."),
    (".output.LayerNorm.", ".final_layer_norm."),
    ("lm_head.decoder.", "encoder.output_projection."),
    ("lm_head.", "encoder.head."),
)


def _renamed(weights: Weights, names: Iterable[tuple[str, ...]]) -> Weights:
    for old, new in names:
        weights = {key.replace(old, new): tensor for key, tensor in weights.items()}
    return weights


class Roberta(Family):
    name = model_type = "roberta"
    model_class = "RobertaForMaskedLM"
    tokenizer_class = "RobertaTokenizer"
    task = "ext_masked_lm"
    activation_key = "hidden_act"
    bias_key = "lm_head.bias"
    fixed_flags = layout(pre_norm=False, learned_positions=True) | {"masked_lm_head": True}
    config_keys: ClassVar[Mapping[str, str]] = {
        "encoder_layers": "num_hidden_layers",
        "encoder_embed_dim": "hidden_size",
        "encoder_ffn_embed_dim": "intermediate_size",
        "encoder_attention_heads": "num_attention_heads",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "norm_eps": "layer_norm_eps",
    }

    def obstacles(self, config: "Config") -> Iterator[str]:
        yield from super().obstacles(config)
        if config.is_decoder:
            yield "it is set up as a decoder (is_decoder)"
        if (kind := getattr(config, "position_embedding_type", "absolute")) != "absolute":
            yield f"its positions are {kind}, and ours are absolute"

    def flags(self, config: "Config") -> dict[str, object]:
        positions = config.max_position_embeddings - _POSITION_OFFSET
        return super().flags(config) | {
            "max_source_positions": positions,
            "max_target_positions": positions,
            "decoder_attention_heads": config.num_attention_heads,
        }

    def framing(self, config: "Config", tokenizer: "Tokenizer") -> Framing:
        return new_framing(self.name, source_opening=(BOS,))

    def our_weights(self, theirs: Weights) -> Weights:
        """All text has the first token type, whose embedding so becomes part of each position's."""
        types, _ = theirs.pop(_TYPES), theirs.pop("lm_head.bias")
        weights = _renamed(theirs, _NAMES)
        return weights | {_POSITIONS: weights[_POSITIONS] + types[0]}

    def config(self, flags: Flags, rows: Mapping[str, int], is_tied: bool) -> dict[str, object]:
        settings = super().config(flags, rows, is_tied)
        own = {k: v for k, v in settings.items() if not k.endswith(("layerdrop", "_embedding"))}
        positions = cast(int, flags["max_source_positions"]) + _POSITION_OFFSET
        return own | {"max_position_embeddings": positions, "type_vocab_size": 1}

    def their_weights(self, ours: Weights) -> Weights:
        weights = _renamed(ours, (names[::-1] for names in _NAMES))
        bias = weights.setdefault(
            "lm_head.decoder.bias", torch.zeros(len(ours["encoder.embed_tokens.weight"]))
        )
        return weights | {"lm_head.bias": bias, _TYPES: torch.zeros_like(ours[_POSITIONS][:1])}


class XlmRoberta(Roberta):
    name = model_type = "xlm-roberta"
    model_class = "XLMRobertaForMaskedLM"
    tokenizer_class = "XLMRobertaTokenizer"
