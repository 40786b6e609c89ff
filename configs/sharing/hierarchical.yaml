# @package _global_
task:
  muir: true
  muir_mode: hierarchical
  muir_generation: 15
