# @package _global_
# Ours, for Multi30k: Muon, with a rate that falls in a straight line to 0.
optimizer:
  _name: muon
  weight_decay: 0.03
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 200
  total_num_update: ${optimization.max_update}
optimization:
  lr: [0.006]
  clip_norm: 1.0
  max_update: 6000
  update_freq: [1]
