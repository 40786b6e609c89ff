# @package _global_
task:
  muir: true
  muir_mode: classical
  muir_lr_scale: 1.0
