#!/usr/bin/env bash
# Shrink a model that you have. This is `fairseq-ext shrink`, with its main flags as variables.
#
#   PAIRS=en-de scripts/shrink.sh MODEL RAW [--out DIR] [--name NAME] [--dry-run] [--FLAG ...]
#
# MODEL is a Hugging Face folder or name, or a fairseq checkpoint. RAW holds text, with or without
# translations. The model is left in DIR/NAME/model, and further flags go to `fairseq-ext shrink`.
#
#   PAIRS     by default, those that RAW's files name, as train.en-es.tsv does
#   SPEEDUP   how many times as fast the model must be; 3
#   MAX_LOSS  how much BLEU it may lose against the original; 1
#   MINUTES   the time for the whole job; 60
#   UPDATES   the length of training, in place of the time that is left
#   DEPTHS    the only decoder depths to choose from, as in 25%,50%,100%
#   DEPTH     the one decoder depth to take
#   TRIM=no   keep the whole vocabulary

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $1 != -h && $1 != --help ]] || { print_header "$0" && exit; }
[[ $# -ge 2 && $1 != -* ]] || fail "give a model and its text, as in $0 MODEL RAW"
model=$1
read_arguments runs/shrink "${@:2}"
[[ -e $source ]] || fail "there is no folder, archive or file at '$source'"
[[ ${#overrides[@]} == 0 ]] || fail "this script has no config for ${overrides[0]}; see $0 --help"
[[ ${device_flags[*]} == "--gpus 1" ]] || fail "shrink uses one device, and chooses its precision"

named=$(find "$source" -maxdepth 1 | sed -nE 's|.*/train\.([^./]+-[^./]+)\.[^/]*$|\1|p' | sort -u)
pairs=${PAIRS:-$(paste -sd, - <<<"$named")}
[[ $pairs ]] || fail "name the language pairs, as in PAIRS=en-es,en-fr $0 $model $source"
depths=${DEPTH:-$DEPTHS} flags=()
[[ ${TRIM:-yes} != no ]] || flags=(--keep-vocabulary)
for flag in "${train_flags[@]}"; do
  [[ $flag == --fp16 || $flag == --bf16 ]] || flags+=("$flag") # shrink chooses its precision
done

status=0
show_and_run fairseq-ext shrink "$model" "$source" --lang-pairs "$pairs" --out "$run" \
  ${SPEEDUP:+--speedup "$SPEEDUP"} ${MAX_LOSS:+--max-loss "$MAX_LOSS"} \
  ${MINUTES:+--minutes "$MINUTES"} ${UPDATES:+--updates "$UPDATES"} \
  ${depths:+--depths "$depths"} "${flags[@]}" || status=$?
[[ $dry_run || ! -d $run/model || -e $run/small ]] || ln -s model "$run/small"
exit "$status"
