# @package _global_
# AWD-LSTM as Merity et al. train it, but with 1,152 hidden units, which MUiR's blocks divide.
defaults:
  - _self_
  - lstm_size: null
  - lstm_sharing: null

common:
  user_dir: fairseq_ext
  seed: 1
  log_format: simple
  log_interval: 200
bpe:
  vocab_size: 10000
task:
  _name: ext_stream_lm
  data: ???
  tokens_per_sample: 70
  asgd_patience: 5
model:
  _name: awd_lstm
  decoder_embed_dim: 400
  decoder_hidden_size: 1152
criterion:
  _name: awd_lstm
optimizer:
  _name: sgd
  weight_decay: 1.2e-06
optimization:
  lr: [30.0]
  clip_norm: 0.25
  max_update: 300000
dataset:
  max_tokens: 5600
  max_tokens_valid: 700
  num_workers: 0
checkpoint:
  no_epoch_checkpoints: true
