# @package _global_
# As Wu et al. (2021) train Transformer-Tiny on Multi30k.
optimizer:
  _name: adam
  weight_decay: 0.0
lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 2000
  warmup_init_lr: 1.0e-07
optimization:
  lr: [0.005]
  clip_norm: 25.0
  max_update: 8000
  update_freq: [2]
checkpoint:
  patience: 10
