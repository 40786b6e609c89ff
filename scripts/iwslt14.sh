#!/usr/bin/env bash
# IWSLT14 German to English, with AdaNorm, by the protocol behind published scores.
#
#   scripts/iwslt14.sh [de-en.tgz] [options]

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read_arguments runs/iwslt14 "$@"

download iwslt14 de-en
extract iwslt14 de-en
prepare iwslt14
bleu_sentences=1000 train iwslt14 "$out/data-bin"
score iwslt14 --tokenised --lowercase
