#!/usr/bin/env bash
# Shrink a model that you have: fewer layers, fewer words and int8, for your language pairs.
#
#   PAIRS=eng_Latn-spa_Latn scripts/shrink.sh MODEL RAW [--out DIR] [--name NAME] [--dry-run] [--FLAG ...]
#
# MODEL is a Hugging Face folder or name, or a fairseq checkpoint. RAW holds parallel text.
#
#   PAIRS     by default, those that RAW's files name, as train.en-es.tsv does
#   DEPTHS    the decoder depths to train; 25%,50%,100%
#   DEPTH     the depth to export; by default the least that loses at most MAX_LOSS BLEU, which is 1
#   UPDATES   the length of fine-tuning; 2000
#   TRIM=no   keep the whole vocabulary, as a model with BPE codes must

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $1 != -h && $1 != --help ]] || { print_header "$0" && exit; }
[[ $# -ge 2 && $1 != -* ]] || fail "give a model and its text, as in $0 MODEL RAW"
model=$1
read_arguments runs/shrink "${@:2}"
[[ -e $source ]] || fail "there is no folder, archive or file at '$source'"
[[ ${#overrides[@]} == 0 ]] || fail "this script has no config for ${overrides[0]}; see $0 --help"
[[ ${device_flags[*]} == "--gpus 1" ]] || fail "give flags of fairseq-train, such as --fp16, in place of --gpus and --precision"

named=$(find "$source" -maxdepth 1 | sed -nE 's|.*/train\.([^./]+-[^./]+)\.[^/]*$|\1|p' | sort -u)
pairs=${PAIRS:-$(paste -sd, - <<<"$named")}
[[ $pairs ]] || fail "name the language pairs, as in PAIRS=en-es,en-fr $0 $model $source"
data=$out/data-bin updates=${UPDATES:-2000}
depth=(--depths-from "$run") trim=(--trim-vocabulary)
[[ -z $DEPTH ]] || depth=(--depth "$DEPTH")
[[ ${TRIM:-yes} != no ]] || trim=()

step "$out/original" --model "$model" -- fairseq-ext convert "$model" --out "$out/original"
step "$data" --reads "$source" --reads "$out/original" -- \
  fairseq-ext prepare "$source" --lang-pairs "$pairs" --subword-model "$out/original" \
  "${trim[@]}" --out "$data"
train_run "$data" --user-dir fairseq_ext --task ext_translation \
  --finetune-from-model "$out/original" --train-depths "${DEPTHS:-25%,50%,100%}" \
  --criterion latent_depth_cross_entropy --label-smoothing 0.1 \
  --optimizer adam --adam-betas 0.9,0.98 --lr 1e-4 --clip-norm 1 --max-tokens 2000 \
  --lr-scheduler polynomial_decay --warmup-updates $((updates / 10)) \
  --total-num-update "$updates" --max-update "$updates" --no-epoch-checkpoints
step "$run/tradeoff.json" "${weights[@]}" --reads "$data" -- \
  fairseq-ext tradeoff "$run" --data "$data" --max-loss "${MAX_LOSS:-1}"
step "$run/small" "${weights[@]}" --reads "$data" --reads "$run/tradeoff.json" -- \
  fairseq-ext export "$run" "${depth[@]}" "${trim[@]}" ${trim:+"$data"} \
  --format ctranslate2 --quantize int8 --out "$run/small"
