# @package _global_
# Shallow and wide, with the sizes of the big Transformer.
model:
  encoder_layers: 6
  decoder_layers: 6
  encoder_embed_dim: 1024
  encoder_ffn_embed_dim: 4096
  encoder_attention_heads: 16
  decoder_attention_heads: 16
