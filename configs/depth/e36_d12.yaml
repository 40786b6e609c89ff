# @package _global_
model:
  encoder_layers: 36
  decoder_layers: 12
