# @package _global_
model:
  decoder_latent_layer: false
