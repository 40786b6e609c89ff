#!/usr/bin/env bash
# Trains English to Spanish, French, German and Dutch on Tatoeba, keeping 4 of 8 decoder layers.
#
#   scripts/tatoeba.sh [RAW] [further flags for fairseq-train]
#
# RAW holds parallel text, or archives from manythings.org; without it they are downloaded.
# OUT (runs/tatoeba), TARGETS (es fr de nl) and UPDATES (1500) come from the environment.
# Run it again to go on from the last checkpoint.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

out=${OUT:-runs/tatoeba}
updates=${UPDATES:-1500}
read -ra targets <<<"${TARGETS:-es fr de nl}"
pairs=$(IFS=,; echo "${targets[*]/#/en-}")

if [[ $# -gt 0 && $1 != -* ]]; then
  raw=$1
  shift
else
  raw=$out/raw
  run fairseq-ext download tatoeba --lang-pairs "$pairs" --out "$raw"
fi

run fairseq-ext prepare "$raw" --lang-pairs "$pairs" --vocab-size 4000 --out "$out/data-bin"

run fairseq-train "$out/data-bin" --user-dir fairseq_ext --task ext_translation \
  --arch latent_transformer_tiny --encoder-layers 3 --decoder-layers 8 --target-layers 4 \
  --encoder-embed-dim 128 --encoder-ffn-embed-dim 512 --share-all-embeddings --dropout 0 \
  --criterion latent_depth_cross_entropy --label-smoothing 0.1 \
  --optimizer adam --adam-betas 0.9,0.98 --clip-norm 1 --lr 0.004 \
  --lr-scheduler polynomial_decay --warmup-updates $((updates / 10)) --total-num-update "$updates" \
  --max-update "$updates" --max-tokens 1500 --num-workers 0 \
  --save-dir "$out/run" --no-epoch-checkpoints --tensorboard-logdir "$out/run/tensorboard" \
  --log-format simple --log-interval 100 "$@" >&2

model=$out/run/checkpoint_best.pt
run fairseq-ext layers "$model"
run fairseq-ext evaluate "$model" --data "$out/data-bin"
for target in "${targets[@]}"; do
  run fairseq-ext translate "$model" -s en -t "$target" <<<$'Where is the station?\nI like this book.'
done
