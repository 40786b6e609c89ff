# @package _global_
model:
  encoder_layers: 12
  decoder_layers: 100
