# @package _global_
# MUiR's three domains at a budget for a CPU. The paper trains far longer.
defaults:
  - _self_
  - sharing: muir

common:
  user_dir: fairseq_ext
  seed: 1
  log_format: json
  log_interval: 20
bpe:
  vocab_size: 1000
task:
  _name: ext_multitask
  domains: ???
  domain_batch_sizes: null
model:
  _name: multitask
criterion:
  _name: multitask
optimizer:
  _name: adam
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 20
  total_num_update: ${optimization.max_update}
optimization:
  lr: [0.008]
  max_update: 500
dataset:
  batch_size: 1
  num_workers: 0
  validate_interval: 1000000
checkpoint:
  save_interval: 1000000
  no_epoch_checkpoints: true
