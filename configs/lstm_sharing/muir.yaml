# @package _global_
# Under SGD a context gathers the gradient of a whole block, so it needs a far lower rate.
# The modules keep pace with plain weights at a scale of about three quarters of the hidden size.
task:
  muir: true
  muir_lr_scale: 864.0
  muir_context_lr_scale: 0.001
