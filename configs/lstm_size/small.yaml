# @package _global_
# Minutes on a CPU. So short a run cannot overfit, so it drops little.
bpe:
  vocab_size: 1000
task:
  tokens_per_sample: 20
  asgd_update: 520
model:
  decoder_embed_dim: 64
  decoder_hidden_size: 128
  word_dropout: 0.0
  input_dropout: 0.05
  hidden_dropout: 0.05
  output_dropout: 0.05
  weight_dropout: 0.1
optimization:
  lr: [40.0]
  max_update: 600
dataset:
  max_tokens: 640
  max_tokens_valid: 2000
