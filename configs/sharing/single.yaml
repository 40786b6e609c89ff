# @package _global_
# Nothing is shared, so each network learns as it would alone.
task:
  muir: false
