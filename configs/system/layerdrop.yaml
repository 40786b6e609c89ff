# @package _global_
model:
  decoder_layerdrop: 0.5
