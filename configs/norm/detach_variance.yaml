# @package _global_
model:
  norm_type: detach_variance
