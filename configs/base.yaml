# @package _global_
# What all translation recipes have. Hydra 1.0 merges it over the recipe, so they share no key.
common:
  user_dir: fairseq_ext
  seed: 1
  log_format: simple
  log_interval: 100
task:
  _name: ext_translation
  data: ???
criterion:
  _name: latent_depth_cross_entropy
  label_smoothing: 0.1
model:
  _name: deep_transformer
  encoder_attention_heads: 4
  decoder_attention_heads: 4
optimizer:
  adam_betas: 0.9,0.98
checkpoint:
  no_epoch_checkpoints: true
generation:
  beam: 5
  lenpen: 1.0
