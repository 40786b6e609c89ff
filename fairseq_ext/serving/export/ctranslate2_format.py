"""The format ``ctranslate2``, which has a model for each pair unless all can share one."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.exported import ExportManifest
from fairseq_ext.methods.norms import RMS_NORM
from fairseq_ext.models.config import MethodConfig
from fairseq_ext.nn.positions import RelativePositions
from fairseq_ext.nn.stack import Stack
from fairseq_ext.serving.ctranslate2_engine import import_ctranslate2
from fairseq_ext.serving.export.record import PlainModel
from fairseq_ext.serving.export.snippets import ctranslate2_program
from fairseq_ext.serving.overflow import write_check
from fairseq_ext.surgery.obstacles import CTRANSLATE2_ACTIVATIONS, beyond_ctranslate2

if TYPE_CHECKING:
    from ctranslate2.specs import TransformerDecoderSpec, TransformerEncoderSpec
    from ctranslate2.specs.common_spec import EmbeddingsSpec, LayerNormSpec, LinearSpec


def obstacles(trained: TrainedModel) -> Iterator[str]:
    return beyond_ctranslate2(trained.model)


def write_model(model: PlainModel, folder: Path, manifest: ExportManifest) -> None:
    kind = "_".join(filter(None, (manifest["quantize"], manifest.get("dtype"))))
    write_ctranslate2(model.build(), model.folder_in(folder, manifest), kind or None)
    if manifest["quantize"]:
        write_check(folder)


def snippet(model: PlainModel, manifest: ExportManifest) -> str:
    return ctranslate2_program(model, manifest)


def write_ctranslate2(plain: TrainedModel, folder: Path, quantize: str | None) -> None:
    """Write a model without gates, whose source ends in EOS and whose decoder has one start."""
    specs = import_ctranslate2().specs
    encoder, decoder = plain.model.encoder, plain.model.decoder

    def options(stack: Stack) -> dict[str, object]:
        first = stack.each_layer()[0]
        return {
            "num_layers": len(stack.layers),
            "num_heads": first.self_attn.num_heads,
            "pre_norm": first.normalize_before,
            "no_final_norm": stack.layer_norm is None,
            "activation": specs.Activation[CTRANSLATE2_ACTIVATIONS[str(plain.args.activation_fn)]],
            "layernorm_embedding": stack.layernorm_embedding is not None,
            "relative_attention_bias": isinstance(stack.embed_positions, RelativePositions),
            "ffn_glu": stack.config.feed_forward == "glu",
            "rms_norm": stack.config.norm == RMS_NORM,
        }

    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(**options(encoder)),
        specs.TransformerDecoderSpec(**options(decoder)),
    )
    _set_stack(spec.encoder, spec.encoder.embeddings[0], encoder)
    _set_stack(spec.decoder, spec.decoder.embeddings, decoder)
    spec.decoder.projection.weight = _array(decoder.output_projection.weight)
    if decoder.output_projection.bias is not None:
        spec.decoder.projection.bias = _array(decoder.output_projection.bias)
    if decoder.output_scale != 1:
        spec.decoder.scale_outputs = decoder.output_scale
    spec.register_source_vocabulary(plain.description.source_words)
    spec.register_target_vocabulary(plain.description.target_words)
    spec.config.add_source_eos = True
    spec.config.decoder_start_token = plain.description.decoder_start(plain.description.any_pair())
    if plain.args.norm_eps != MethodConfig.norm_eps or decoder.config.norm == RMS_NORM:
        spec.config.layer_norm_epsilon = plain.args.norm_eps
    spec.validate()
    spec.optimize(quantization=quantize)
    folder.mkdir(exist_ok=True)
    spec.save(str(folder))


def _set_stack(
    spec: "TransformerEncoderSpec | TransformerDecoderSpec",
    embeddings: "EmbeddingsSpec",
    stack: Stack,
) -> None:
    embeddings.weight = _array(stack.embed_tokens.weight)
    spec.scale_embeddings = float(stack.embed_scale)
    if not isinstance(positions := stack.embed_positions, RelativePositions):
        spec.position_encodings.encodings = _array(_positions(stack))
    if stack.layernorm_embedding is not None:
        _set_norm(spec.layernorm_embedding, stack.layernorm_embedding)
    if stack.layer_norm is not None:
        _set_norm(spec.layer_norm, stack.layer_norm)
    for target, layer in zip(spec.layer, stack.each_layer(), strict=True):
        own, cross = layer.self_attn, layer.encoder_attn
        if own.scaling != (own.embed_dim / own.num_heads) ** -0.5:  # which it would assume
            target.self_attention.queries_scale = own.scaling
            if cross is not None:
                target.attention.queries_scale = cross.scaling
        if isinstance(positions, RelativePositions):
            farthest = np.int32(stack.config.relative_distance)
            target.self_attention.relative_attention_max_distance = farthest
            table = _array(positions.weight[:, own.head_numbers])
            target.self_attention.relative_attention_bias = table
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
        if stack.config.feed_forward == "glu":
            _set_linear(target.ffn.linear_0_noact, layer.fc1_linear)
        _set_linear(target.ffn.linear_1, layer.fc2)


def _positions(stack: Stack) -> torch.Tensor:
    """Return the table [positions, width], which fairseq starts just after the padding index."""
    return stack.embed_positions.weights[stack.padding_idx + 1 :]


def _set_norm(spec: "LayerNormSpec", norm: nn.Module) -> None:
    for name, parameter in norm.named_parameters():
        setattr(spec, {"weight": "gamma", "bias": "beta"}[name], _array(parameter))


def _set_linear(spec: "LinearSpec", *stacked: nn.Linear) -> None:
    spec.weight = _array(*(linear.weight for linear in stacked))
    if stacked[0].bias is not None:
        spec.bias = _array(*(linear.bias for linear in stacked))


def _array(*stacked: torch.Tensor) -> np.ndarray:
    return torch.cat(stacked).detach().numpy()
