#!/usr/bin/env bash
# MUiR across domains: LeNet on images, an LSTM on text and DeepBind on DNA, from one pool.
#
#   scripts/muir_domains.sh DATA [sharing=single|classical|adapters|hierarchical|muir] [options]
#
# DATA holds the folders cifar10, ptb and binding, or some of them.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read_arguments runs/muir-domains "$@"
data=${source:?name the folder that holds cifar10, ptb and binding}

domains=() sizes=()
[[ ! -d $data/cifar10 ]] || domains+=("image=$data/cifar10") sizes+=(image=64)
[[ ! -d $data/binding ]] || domains+=("dna=$data/binding") sizes+=(dna=64)
if [[ -d $data/ptb ]]; then
  source=$data/ptb
  prepare muir_domains --langs en
  domains+=("text=$out/data-bin") sizes+=(text=20)
fi
((${#domains[@]})) || fail "$data holds none of cifar10, ptb and binding"

train muir_domains --domains "$(IFS=, && echo "${domains[*]}")" \
  --domain-batch-sizes "$(IFS=, && echo "${sizes[*]}")"
show_and_run fairseq-validate --user-dir fairseq_ext --task ext_multitask --batch-size 1 \
  --path "$run/checkpoint_last.pt" --valid-subset test --log-format json
