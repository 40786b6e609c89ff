#!/usr/bin/env bash
# TED talks: English and eight other languages in one model, with latent depth.
#
#   scripts/ted.sh [ARCHIVE] [--related|--diverse] [--one-to-many|--many-to-one] [options]
#
# ARCHIVE is either of the two that are published. Without it the one of 59 languages is
# downloaded, or with --per-pair the other, which has only some of the languages.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

group=related direction=one-to-many archive=ted rest=()
for argument; do
  case $argument in
    --related | --diverse) group=${argument#--} ;;
    --one-to-many | --many-to-one) direction=${argument#--} ;;
    --per-pair) archive=ted-pairs ;;
    *) rest+=("$argument") ;;
  esac
done
read_arguments "runs/ted-$group-$direction" "${rest[@]}"

languages=(az tr be ru gl pt sk cs)
[[ $group == related ]] || languages=(bs mr hi mk el bg fr ko)
pairs=$(IFS=, && echo "${languages[*]/#/en-}")
[[ $direction == one-to-many ]] || pairs=$(IFS=, && echo "${languages[*]/%/-en}")

download "$archive" "$pairs"
extract ted "$pairs"
prepare ted
bleu_sentences=500 train ted "$out/data-bin"
score ted --tokenised
