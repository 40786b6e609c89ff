# @package _global_
# Any corpus in minutes on a CPU. Its scores are far below the papers'.
bpe:
  vocab_size: 4000
model:
  encoder_layers: 2
  decoder_layers: 4
  encoder_embed_dim: 64
  encoder_ffn_embed_dim: 256
  dropout: 0.0
  attention_dropout: 0.0
  activation_dropout: 0.0
optimizer:
  _name: muon
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 100
  total_num_update: ${optimization.max_update}
optimization:
  lr: [0.008]
  clip_norm: 1.0
  max_update: 1000
  update_freq: [1]
dataset:
  max_tokens: 1024
  num_workers: 0
  validate_interval: 1000000
checkpoint:
  save_interval: 1000000
  save_interval_updates: 200
  keep_interval_updates: 2
