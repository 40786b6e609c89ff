#!/usr/bin/env bash
# Multi30k German to English, tested on the captions of 2016.
#
#   scripts/multi30k.sh [FOLDER or ARCHIVE] [options]
#
# size=tiny is Transformer-Tiny by its paper's protocol: English to German, on lower-cased tokens.
# On a processor with bf16, its default --precision is bf16.
# PAIRS=en-de,en-fr,en-cs chooses other pairs.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

corpus=multi30k pairs=de-en folder=runs/multi30k
if [[ " $* " == *" size=tiny "* ]]; then
  corpus=multi30k-tokenised pairs=en-de folder=runs/multi30k-tiny
  # A processor with bf16 trains twice as fast in it. A later --precision overrides this one.
  if grep -qs avx512_bf16 /proc/cpuinfo && ! command -v nvidia-smi >/dev/null &&
    [[ ! " $* " =~ \ --(fp16|amp)\  ]]; then
    set -- --precision bf16 "$@"
  fi
fi
read_arguments "$folder" "$@"

download multi30k "${PAIRS:-$pairs}"
extract "$corpus" "${PAIRS:-$pairs}"
prepare multi30k
train multi30k "$out/data-bin"
score multi30k --tokenised --lowercase
