# @package _global_
task:
  muir: true
  muir_generation: 15
