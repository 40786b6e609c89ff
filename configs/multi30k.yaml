# @package _global_
# Multi30k German to English. Ours: IWSLT14's model, scaled down to 29,000 captions.
defaults:
  - _self_
  - base
  - schedule: muon
  - size: null
  - system: static
  - depth: null
  - norm: layernorm

bpe:
  vocab_size: 10000
task:
  eval_bleu: true
  eval_bleu_args: '{"beam": 1, "max_len_a": 1.2, "max_len_b": 10}'
model:
  encoder_layers: 4
  decoder_layers: 4
  encoder_embed_dim: 256
  encoder_ffn_embed_dim: 1024
  share_all_embeddings: true
  dropout: 0.3
  attention_dropout: 0.1
  activation_dropout: 0.1
dataset:
  max_tokens: 4096
checkpoint:
  save_interval_updates: 100
  keep_interval_updates: 10
