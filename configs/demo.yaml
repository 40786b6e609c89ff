# @package _global_
# The model of fairseq-ext demo.
defaults:
  - base
  - _self_

common:
  log_format: json
  log_interval: 25
bpe:
  vocab_size: 1000
task:
  lca: true
criterion:
  label_smoothing: 0.0
model:
  _name: latent_transformer_tiny
  target_layers: 3
  share_all_embeddings: true
  dropout: 0.0
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 80
  total_num_update: ${optimization.max_update}
optimization:
  lr: [0.005]
  clip_norm: 1.0
  max_update: 800
dataset:
  max_tokens: 1000
  num_workers: 0
  validate_interval_updates: 200
