# @package _global_
model:
  encoder_latent_layer: true
  decoder_latent_layer: true
  target_share: 0.5
