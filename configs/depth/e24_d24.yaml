# @package _global_
model:
  encoder_layers: 24
  decoder_layers: 24
