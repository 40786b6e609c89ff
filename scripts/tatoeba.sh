#!/usr/bin/env bash
# Tatoeba: English to Spanish, French, German and Dutch, with 2, 4 and 8 decoder layers from one run.
#
#   scripts/tatoeba.sh [RAW] [options]
#
# RAW holds parallel text, or archives from manythings.org. TARGETS='sv fi' chooses other languages.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read_arguments runs/tatoeba "$@"
read -ra targets <<<"${TARGETS:-es fr de nl}"
pairs=$(IFS=, && echo "${targets[*]/#/en-}")

download tatoeba "$pairs"
prepare tatoeba --lang-pairs "$pairs"
train tatoeba "$out/data-bin"
tradeoff=0.5 score tatoeba
show_and_run fairseq-ext layers "$run"
