# @package _global_
# The search of muir.yaml, fitted into the small size's few updates.
task:
  muir: true
  muir_lr_scale: 128.0
  muir_context_lr_scale: 0.001
  muir_generation: 10
  muir_stop_update: 400
