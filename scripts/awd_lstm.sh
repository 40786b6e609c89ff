#!/usr/bin/env bash
# AWD-LSTM three times, as in the MUiR paper: in full, with MUiR, and plain at MUiR's size.
#
#   scripts/awd_lstm.sh FOLDER [options]
#
# FOLDER holds the Penn Treebank or WikiText-2, as ptb.train.txt or wiki.train.tokens and so on.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read_arguments runs/awd-lstm "$@"
[[ $source ]] || fail "name the folder that holds the Penn Treebank or WikiText-2"

sharing=muir
[[ " ${overrides[*]} " != *" size=small "* ]] || sharing=muir_small
overrides=("${overrides[@]/#size=/lstm_size=}")
prepare awd_lstm --langs en
rows=$run shared=("${overrides[@]}")

# row NAME [OVERRIDE...]: train in a folder of that name, and score the test set as one stream.
row() {
  run=$rows/$1 overrides=("${@:2}" "${shared[@]}")
  mkdir -p "$rows"
  train awd_lstm "$out/data-bin"
  show_and_run fairseq-validate "$out/data-bin" --user-dir fairseq_ext --task ext_stream_lm \
    --path "$run/checkpoint_best.pt" --valid-subset test --batch-size 1 --tokens-per-sample 500 \
    --log-format json --log-interval 1000000
}

row full
row muir "lstm_sharing=$sharing"
size=0
if [[ ! $dry_run ]]; then
  size=$(fairseq-ext sharing "$run/checkpoint_best.pt" --json | sed -nE 's/^ {0,2}"parameters": ([0-9]+).*/\1/p')
fi
row plain "+model.lstm_parameters=$size"
