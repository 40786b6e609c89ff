# @package _global_
# IWSLT14 German to English, after Xu et al. (2019).
defaults:
  - _self_
  - base
  - size: null
  - system: static
  - depth: null
  - norm: adanorm

bpe:
  vocab_size: 10000
task:
  eval_bleu: true
  eval_bleu_args: '{"beam": 1, "max_len_a": 1.2, "max_len_b": 10}'
model:
  encoder_layers: 6
  decoder_layers: 6
  encoder_embed_dim: 512
  encoder_ffn_embed_dim: 1024
  share_all_embeddings: true
  dropout: 0.3
  attention_dropout: 0.1
  activation_dropout: 0.1
optimizer:
  _name: adam
  weight_decay: 0.0001
lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 8000
optimization:
  lr: [0.0015]
  max_update: 90000
  update_freq: [2]
dataset:
  max_tokens: 4096
checkpoint:
  save_interval_updates: 1000
  keep_interval_updates: 10
