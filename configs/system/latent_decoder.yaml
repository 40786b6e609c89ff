# @package _global_
model:
  decoder_latent_layer: true
  target_share: 0.5
