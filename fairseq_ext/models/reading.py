"""Reads fairseq's flags, once, into the dataclass that a Transformer is built from."""

from collections.abc import Mapping

from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerConfig as StockConfig

from fairseq_ext.models.config import MethodConfig
from fairseq_ext.nn.config import OutputConfig, StackConfig, TransformerConfig


def read_config(
    stock: StockConfig, ours: MethodConfig, dictionaries: Mapping[str, Dictionary]
) -> TransformerConfig:
    """The model has a stack for each of the `dictionaries`, which are keyed by its name."""
    stacks = {name: _read_stack(stock, ours, name, dictionaries) for name in dictionaries}
    return TransformerConfig(
        encoder=stacks.get("encoder"),
        decoder=stacks.get("decoder"),
        shares_embeddings=stock.share_all_embeddings or ours.share_input_embeddings,
    )


def _read_stack(
    stock: StockConfig, ours: MethodConfig, name: str, dictionaries: Mapping[str, Dictionary]
) -> StackConfig:
    own, is_decoder = getattr(stock, name), name == "decoder"
    has_source = is_decoder and "encoder" in dictionaries and not stock.no_cross_attention
    has_final_norm = own.normalize_before and not (is_decoder and stock.no_decoder_final_norm)
    norm = ours.norm_type or "layernorm"
    taken = own.layers_to_keep.split(",") if own.layers_to_keep else []
    output = OutputConfig(
        width=int(own.output_dim) if is_decoder else own.embed_dim,
        is_tied=stock.share_all_embeddings or stock.share_decoder_input_output_embed,
        has_bias=ours.output_bias,
        shuns_padding=ours.shun_padding,
        scale=own.embed_dim**-0.5 if ours.scale_output else 1.0,
        has_masked_head=ours.masked_lm_head,
    )
    return StackConfig(
        words=len(dictionaries[name]),
        layers=own.layers,
        width=own.embed_dim,
        heads=own.attention_heads,
        head_width=ours.head_width or own.embed_dim // own.attention_heads,
        ffn_width=own.ffn_embed_dim,
        memory_width=stock.encoder.embed_dim if has_source else None,
        output=output if is_decoder or "decoder" not in dictionaries else None,
        padding_index=dictionaries[name].pad(),
        max_positions=stock.max_target_positions if is_decoder else stock.max_source_positions,
        taken_layers=tuple(sorted(map(int, taken))),
        positions=_positions(stock, ours, own.learned_pos, is_decoder),
        feed_forward="shifted" if ours.residual == "fixup" else "glu" if ours.ffn_glu else "plain",
        activation=str(stock.activation_fn),
        norm=norm if ours.norm_scope == "all" else "layernorm",
        final_norm=norm if has_final_norm else None,
        residual=ours.residual,
        normalize_before=own.normalize_before,
        normalizes_embeddings=stock.layernorm_embedding,
        scales_embeddings=not stock.no_scale_embedding,
        has_biases=not ours.no_biases,
        attention_scale=ours.attention_scale,
        relative_buckets=ours.relative_buckets or 0,
        relative_distance=ours.relative_distance,
        norm_eps=ours.norm_eps,
        adanorm_scale=ours.adanorm_scale,
        adanorm_k=ours.adanorm_k,
        deepnorm_alpha=ours.decoder_deepnorm_alpha if is_decoder else ours.encoder_deepnorm_alpha,
        dropout=stock.dropout,
        attention_dropout=stock.attention_dropout,
        activation_dropout=stock.activation_dropout or stock.relu_dropout,
        layerdrop=own.layerdrop,
        gates_by=stock.gates_by,
        recomputes_activations=stock.checkpoint_activations or stock.offload_activations,
        offloads_activations=stock.offload_activations,
    )


def _positions(stock: StockConfig, ours: MethodConfig, are_learned: bool, is_decoder: bool) -> str:
    if ours.relative_buckets:
        return "past" if is_decoder else "relative"
    if stock.no_token_positional_embeddings:
        return "none"
    if are_learned:
        return "learned"
    return "sinusoids" if ours.sinusoids == "fairseq" else ours.sinusoids
