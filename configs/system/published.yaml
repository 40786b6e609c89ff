# @package _global_
# The objective of the code that Li et al. (2020) released, with the settings of its TED recipe.
model:
  decoder_latent_layer: true
  gate_objective: published
  sampling_tau: 5.0
  target_share: 0.5
criterion:
  sparsity_weight: 0.1
  share_weight: 0.1
