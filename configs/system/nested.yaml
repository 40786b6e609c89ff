# @package _global_
# One run for three depths of the decoder.
model:
  decoder_latent_layer: true
  train_depths: 25%,50%,100%
