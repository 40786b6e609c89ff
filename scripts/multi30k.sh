#!/usr/bin/env bash
# Multi30k German to English, tested on the captions of 2016.
#
#   scripts/multi30k.sh [FOLDER or ARCHIVE] [options]
#
# PAIRS=en-de,en-fr,en-cs chooses other pairs.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read_arguments runs/multi30k "$@"

download multi30k "${PAIRS:-de-en}"
extract multi30k "${PAIRS:-de-en}"
prepare multi30k
train multi30k "$out/data-bin"
score multi30k --tokenised --lowercase
