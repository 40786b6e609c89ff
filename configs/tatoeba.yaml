# @package _global_
# Tatoeba, English to several languages, sized for a CPU.
defaults:
  - _self_
  - base
  - size: null
  - system: nested
  - depth: null
  - norm: layernorm

bpe:
  vocab_size: 4000
model:
  encoder_layers: 3
  decoder_layers: 8
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 512
  share_all_embeddings: true
  dropout: 0.0
optimizer:
  _name: muon
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 200
  total_num_update: ${optimization.max_update}
optimization:
  lr: [0.004]
  clip_norm: 1.0
  max_update: 2000
dataset:
  max_tokens: 1500
  num_workers: 0
