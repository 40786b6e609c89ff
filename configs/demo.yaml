# @package _global_
# The model of fairseq-ext demo.
defaults:
  - _self_
  - base

bpe:
  vocab_size: 1000
task:
  lca: true
model:
  encoder_layers: 2
  decoder_layers: 4
  encoder_embed_dim: 64
  encoder_ffn_embed_dim: 256
  decoder_latent_layer: true
  train_depths: 1,2,4
  share_all_embeddings: true
  dropout: 0.0
optimizer:
  _name: adam
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 120
  total_num_update: ${optimization.max_update}
optimization:
  lr: [0.008]
  clip_norm: 1.0
  max_update: 750
dataset:
  max_tokens: 1000
  num_workers: 0
  validate_interval_updates: 200
