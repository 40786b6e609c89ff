# @package _global_
# Under SGD a context gathers the gradient of a whole block, so it needs a far lower rate.
task:
  muir: true
  muir_lr_scale: 1.0
  muir_context_lr_scale: 0.001
