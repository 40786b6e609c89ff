# @package _global_
task:
  muir: true
  muir_mode: adapters
  muir_lr_scale: 1.0
