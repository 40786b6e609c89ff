"""Writes a pruned Transformer in CTranslate2's format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.modules import LearnedPositionalEmbedding

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.description import EOS
from fairseq_ext.serving.ctranslate2_engine import import_ctranslate2
from fairseq_ext.serving.pruning import methods_beyond_stock

QUANTISATIONS = ("int8",)

_ACTIVATIONS = {
    "relu": "RELU",
    "gelu": "GELU",
    "gelu_fast": "GELUTanh",
    "gelu_accurate": "GELUTanh",
}


def obstacles_to_ctranslate2(trained: TrainedModel) -> Iterator[str]:
    args, decoder = trained.args, trained.model.decoder
    for method in methods_beyond_stock(trained):
        yield f"CTranslate2 has no {method}"
    if str(args.activation_fn) not in _ACTIVATIONS:
        yield f"CTranslate2 has no --activation-fn {args.activation_fn}"
    if decoder.adaptive_softmax is not None:
        yield "CTranslate2 has no adaptive softmax"
    if decoder.project_in_dim is not None or decoder.project_out_dim is not None:
        yield "CTranslate2 has no --decoder-output-dim that differs from the decoder's width"
    if args.no_cross_attention:
        yield "CTranslate2 cannot translate with --no-cross-attention"


def write_ctranslate2(plain: TrainedModel, folder: Path, quantize: str | None) -> None:
    """`plain` has one pair, no gates and no language tokens."""
    specs = import_ctranslate2().specs
    encoder, decoder = plain.model.encoder, plain.model.decoder

    def options(stack: Any) -> dict[str, Any]:
        return {
            "num_layers": len(stack.layers),
            "num_heads": stack.layers[0].self_attn.num_heads,
            "pre_norm": stack.layers[0].normalize_before,
            "no_final_norm": stack.layer_norm is None,
            "activation": specs.Activation[_ACTIVATIONS[str(plain.args.activation_fn)]],
            "layernorm_embedding": stack.layernorm_embedding is not None,
        }

    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(**options(encoder)),
        specs.TransformerDecoderSpec(**options(decoder)),
    )
    _set_stack(spec.encoder, spec.encoder.embeddings[0], encoder)
    _set_stack(spec.decoder, spec.decoder.embeddings, decoder)
    spec.decoder.projection.weight = _array(decoder.output_projection.weight)
    spec.register_source_vocabulary(plain.description.source_words)
    spec.register_target_vocabulary(plain.description.target_words)
    spec.config.add_source_eos = True
    spec.config.decoder_start_token = EOS
    spec.validate()
    spec.optimize(quantization=quantize)
    folder.mkdir(exist_ok=True)
    spec.save(str(folder))


def _set_stack(spec: Any, embeddings: Any, stack: Any) -> None:
    embeddings.weight = _array(stack.embed_tokens.weight)
    spec.scale_embeddings = float(stack.embed_scale)
    spec.position_encodings.encodings = _array(_positions(stack))
    for name in ("layernorm_embedding", "layer_norm"):
        if getattr(stack, name) is not None:
            _set_norm(getattr(spec, name), getattr(stack, name))
    for target, layer in zip(spec.layer, stack.layers, strict=True):
        own, cross = layer.self_attn, layer.encoder_attn
        _set_norm(target.self_attention.layer_norm, layer.self_attn_layer_norm)
        _set_linear(target.self_attention.linear[0], own.q_proj, own.k_proj, own.v_proj)
        _set_linear(target.self_attention.linear[1], own.out_proj)
        if cross is not None:
            _set_norm(target.attention.layer_norm, layer.encoder_attn_layer_norm)
            _set_linear(target.attention.linear[0], cross.q_proj)
            _set_linear(target.attention.linear[1], cross.k_proj, cross.v_proj)
            _set_linear(target.attention.linear[2], cross.out_proj)
        _set_norm(target.ffn.layer_norm, layer.final_layer_norm)
        _set_linear(target.ffn.linear_0, layer.fc1)
        _set_linear(target.ffn.linear_1, layer.fc2)


def _positions(stack: Any) -> torch.Tensor:
    """[positions, width]. fairseq counts positions from just after the padding index."""
    module = stack.embed_positions
    if module is None:
        return torch.zeros(stack.max_positions(), stack.embed_tokens.embedding_dim)
    table = module.weight if isinstance(module, LearnedPositionalEmbedding) else module.weights
    return table[stack.padding_idx + 1 :]


def _set_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = _array(norm.weight), _array(norm.bias)


def _set_linear(spec: Any, *stacked: Any) -> None:
    spec.weight = _array(*(linear.weight for linear in stacked))
    spec.bias = _array(*(linear.bias for linear in stacked))


def _array(*stacked: torch.Tensor) -> np.ndarray:
    return torch.cat(stacked).detach().numpy()
