# @package _global_
# Transformer-Tiny, as Wu et al. (2021) train it on Multi30k.
bpe:
  vocab_size: 10000
task:
  eval_bleu: false
model:
  encoder_layers: 4
  decoder_layers: 4
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 256
  post_norm: true
  share_all_embeddings: true
  dropout: 0.3
  attention_dropout: 0.0
  activation_dropout: 0.0
optimizer:
  weight_decay: 0.0
lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 2000
  warmup_init_lr: 1.0e-07
optimization:
  lr: [0.005]
  clip_norm: 25.0
  max_update: 8000
  update_freq: [2]
dataset:
  max_tokens: 4096
checkpoint:
  no_epoch_checkpoints: false
  save_interval_updates: 0
  keep_interval_updates: 0
  keep_last_epochs: 10
  patience: 10
