# @package _global_
# TED talks, after Li et al. (2020). The vocabulary, the sampling and the run's length are ours.
defaults:
  - _self_
  - base
  - size: null
  - system: latent_decoder
  - depth: null
  - norm: layernorm

bpe:
  vocab_size: 16000
task:
  eval_bleu: true
  eval_bleu_args: '{"beam": 1, "max_len_a": 1.2, "max_len_b": 10}'
  sampling_temperature: 5.0
model:
  encoder_layers: 12
  decoder_layers: 24
  encoder_embed_dim: 512
  encoder_ffn_embed_dim: 1024
  share_decoder_input_output_embed: true
  dropout: 0.3
  attention_dropout: 0.3
optimizer:
  _name: adam
  adam_eps: 1.0e-06
lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 8000
optimization:
  lr: [0.0015]
  clip_norm: 1.0
  max_update: 40000
  update_freq: [8]  # their update has 4,096 tokens of each of eight pairs
dataset:
  max_tokens: 4096
checkpoint:
  save_interval_updates: 1000
  keep_interval_updates: 5
