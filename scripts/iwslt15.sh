#!/usr/bin/env bash
# IWSLT15 English to Vietnamese, with AdaNorm: tst2012 validates, and tst2013 tests.
#
#   scripts/iwslt15.sh [FOLDER or ARCHIVE] [options]

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read_arguments runs/iwslt15 "$@"

download iwslt15 en-vi
extract iwslt15 en-vi
prepare iwslt15
train iwslt15 "$out/data-bin"
score iwslt15 --tokenised
