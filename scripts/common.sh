# shellcheck shell=bash
#
# Every recipe takes:
#
#   [SOURCE]      a local archive or folder; without it, the corpus is downloaded
#   KEY=VALUE     an override of its config, as in system=static or common.seed=2
#   --small       the size for a CPU
#   --gpus N      spread each update over N GPUs (default: 1); its tokens stay the same
#   --precision P    fp32 (the default), fp16, bf16 or amp
#   --dry-run     print the commands, and run none
#   --out DIR     the folder for the data and the runs
#   --name NAME   the run's subfolder; by default it is named after the overrides
#   --mirror URL, --no-checksum    for the download
#   --FLAG ...    from here on, flags for fairseq-train
#
# Run a recipe again, and it goes on from where it stopped. A step whose input has changed is redone.
# A run whose data or settings have changed is refused: give the new one another --name.

set -eo pipefail

# Use the checkout's environment unless another one is active.
venv="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv"
if ! command -v fairseq-ext >/dev/null; then
  make -s -C "$venv/.." setup >&2
  PATH="$venv/bin:$PATH"
fi

fail() {
  echo "error: $*" >&2
  exit 2
}

print_header() { sed -n '2,/^$/s/^# \{0,1\}//p' "$1"; }

# read_arguments DEFAULT_OUT ARGUMENT...
read_arguments() {
  local default_out=$1 label='' small='' gpus=1 precision=''
  shift
  source='' out='' name='' dry_run='' tradeoff='' overrides=() download_flags=() train_flags=()
  bleu_sentences=''
  while (($#)); do
    case $1 in
      -h | --help) print_header "$0" && print_header "${BASH_SOURCE[0]}" && exit ;;
      --small) small=-small overrides+=(size=small) ;;
      --gpus) gpus=${2:?--gpus needs a number} && shift ;;
      --precision) precision=${2:?--precision needs fp32, fp16, bf16 or amp} && shift ;;
      --dry-run) dry_run=1 ;;
      --out) out=${2:?--out needs a folder} && shift ;;
      --name) name=${2:?--name needs a name} && shift ;;
      --mirror) download_flags+=("$1" "${2:?--mirror needs an address}") && shift ;;
      --no-checksum) download_flags+=("$1") ;;
      *)
        if [[ $1 == -* || ${#train_flags[@]} -gt 0 ]]; then
          train_flags+=("$1")
        elif [[ $1 =~ ^[+~]*([a-z_]+\.)?([a-z_]+)=(.*) && ! -e $1 ]]; then
          overrides+=("$1")
          label+=-${BASH_REMATCH[1]:+${BASH_REMATCH[2]}}${BASH_REMATCH[3]}
        else
          [[ -z $source ]] || fail "both $source and $1 could be the corpus; give one"
          source=$1
        fi
        ;;
    esac
    shift
  done
  [[ $gpus =~ ^[1-9][0-9]*$ ]] || fail "--gpus is a number from 1 up, not $gpus"
  device_flags=(--gpus "$gpus" ${precision:+--precision "$precision"})
  [[ ${precision:-fp32} == fp32 ]] || label+=-$precision
  out=${out:-$default_out$small}
  label=${label//[^A-Za-z0-9_.-]/}
  run=$out/${name:-${label#-}}
  [[ $run != "$out/" ]] || run=$out/run
}

# Show a command, then run it.
show_and_run() {
  local word command='' escaped_quote="'\\''"
  for word; do
    [[ $word =~ ^[A-Za-z0-9_./:,=+@-]+$ ]] || word="'${word//\'/$escaped_quote}'"
    command+="$word "
  done
  if [[ $dry_run ]]; then
    echo "${command% }"
  else
    printf '\n$ %s\n' "$command" >&2
    "$@"
  fi
}

# step RESULT [--reads PATH | --model MODEL]... -- COMMAND...
# It is skipped if this command made RESULT from inputs with the same content.
step() {
  local arguments=("$@") result=$1 cause
  while [[ $1 != -- ]]; do shift; done
  shift
  [[ ! $dry_run ]] || { show_and_run "$@" && return; }
  cause=$(fairseq-ext step "${arguments[@]}")
  [[ $cause ]] || { echo "$result is up to date." >&2 && return; }
  [[ ! -e $result ]] || printf '\n%s is made again: %s.\n' "$result" "$cause" >&2
  show_and_run "$@"
  fairseq-ext step --finished "${arguments[@]}"
}

# train_run ARGUMENT...: fairseq-train resumes the run, finds it finished, or refuses another one.
# Sets `weights` to the --reads of a step that uses the run.
train_run() {
  local total schedule=()
  # A rate that decays would stay at 0 in the updates that --max-update adds.
  if [[ "$*" =~ --total-num-update\ ([0-9]+) ]] && total=${BASH_REMATCH[1]} &&
    [[ ${train_flags[*]} =~ .*--max-update[\ =]([0-9]+) ]] && ((BASH_REMATCH[1] > total)); then
    schedule=(--total-num-update "${BASH_REMATCH[1]}")
  fi
  show_and_run fairseq-train "$@" "${schedule[@]}" --save-dir "$run" "${train_flags[@]}"
  weights=("$run"/checkpoint*.pt)
  weights=("${weights[@]/#/--reads=}")
}

# read_flags CONFIG COMMAND: sets `flags` to what the config says for that command.
read_flags() {
  local lines line
  lines=$(fairseq-ext flags "$1" "${overrides[@]}" "${device_flags[@]}" --for "$2")
  flags=()
  while IFS= read -r line; do [[ -z $line ]] || flags+=("$line"); done <<<"$lines"
}

# download CORPUS PAIRS: sets `source`, unless the user gave one.
download() {
  [[ -z $source ]] || return 0
  source=${DOWNLOADS:-runs/downloads}/$1
  show_and_run fairseq-ext download "$1" --lang-pairs "$2" --out "$source" "${download_flags[@]}"
}

# extract CORPUS PAIRS
extract() {
  step "$out/raw" --reads "$source" -- \
    fairseq-ext extract "$1" "$source" --lang-pairs "$2" --out "$out/raw"
  source=$out/raw
}

# prepare CONFIG [FLAG...]
prepare() {
  read_flags "$1" prepare
  step "$out/data-bin" --reads "$source" -- \
    fairseq-ext prepare "$source" "${@:2}" "${flags[@]}" --out "$out/data-bin"
}

# train CONFIG [ARGUMENT...]
# With `bleu_sentences` set, a validation translates only so many sentences of each pair.
train() {
  read_flags "$1" train
  if [[ $bleu_sentences && " ${flags[*]} " == *" --eval-bleu "* ]]; then
    flags=(--eval-bleu-sentences "$bleu_sentences" "${flags[@]}")
  fi
  train_run "${@:2}" "${flags[@]}" --tensorboard-logdir "$run/tensorboard"
}

# score CONFIG [FLAG...]: average the last checkpoints, translate the test set, and report.
# With `tradeoff` set to a loss in BLEU, also measure each depth.
score() {
  local scored=(--reads "$run/model" --reads "$out/data-bin")
  read_flags "$1" export
  step "$run/model" "${weights[@]}" -- fairseq-ext export "$run" "${flags[@]}" --out "$run/model"
  read_flags "$1" evaluate
  step "$run/scores" "${scored[@]}" -- \
    fairseq-ext evaluate "$run/model" --data "$out/data-bin" "${flags[@]}" "${@:2}" --save "$run/scores"
  if [[ $tradeoff ]]; then
    step "$run/tradeoff.json" "${scored[@]}" -- \
      fairseq-ext tradeoff "$run/model" --data "$out/data-bin" "${flags[@]}" \
      --max-loss "$tradeoff" --latency-sentences 5 --save "$run/tradeoff.json"
  fi
  step "$run/report.html" --reads "$run" -- fairseq-ext report "$run" --out "$run/report.html"
}
