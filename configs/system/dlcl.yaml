# @package _global_
model:
  residual: dlcl
