# @package _global_
# Transformer-Tiny (Wu et al., 2021), scored as the mean of its last 10 epochs.
bpe:
  vocab_size: 10000
task:
  eval_bleu: false
model:
  encoder_layers: 4
  decoder_layers: 4
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 256
  post_norm: true
  share_all_embeddings: true
  dropout: 0.3
  attention_dropout: 0.0
  activation_dropout: 0.0
checkpoint:
  no_epoch_checkpoints: false
  save_interval_updates: 0
  keep_interval_updates: 0
  keep_last_epochs: 10
