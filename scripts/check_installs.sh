#!/usr/bin/env bash
# Installs the last commit by each documented route, away from the checkout, and runs a short demo.
#
#   scripts/check_installs.sh [CASE...]
#
# It needs uv, and Python 3.10 to 3.13 where uv finds them. It downloads several GB of torch.

set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$(dirname "$0")/.." "$work/clone"
cd "$work"
uv build --quiet --wheel --out-dir dist clone
wheel=$(echo "$work"/dist/*.whl)
url="git+file://$work/clone"
torch=${TORCH:-torch==2.13.0}

with_uv() {
  uv venv --quiet --python "$1" venv
  uv pip install --quiet --python venv "${@:2}"
}

with_pip() { venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }

install() {
  case $1 in
    oldest) # of every library that we name
      with_uv 3.10 --resolution lowest-direct -r "$work/clone/pyproject.toml" --extra charts \
        --extra ctranslate2 "$wheel"
      ;;
    old-pip)
      with_uv 3.11 pip==23.2.1
      with_pip "$torch" "${wheel}[charts]"
      ;;
    new-pip)
      with_uv 3.11 'pip>=24.1'
      with_pip 'pip<24.1'
      with_pip "$torch" "$url"
      ;;
    git) with_uv 3.12 "fairseq-ext @ $url" ;;
    newest) with_uv 3.13 "${wheel}[charts,ctranslate2]" ;;
    *) echo "error: there is no case $1" >&2 && exit 2 ;;
  esac
}

(($#)) || set -- oldest old-pip new-pip git newest
for case; do
  mkdir "$work/$case" && cd "$work/$case"
  install "$case"
  venv/bin/fairseq-ext demo --updates 20 --test-phrases 2 >log 2>&1 ||
    { cat log runs/demo/train.log && exit 1; }
  if venv/bin/python -c 'import ctranslate2' 2>/dev/null; then
    venv/bin/fairseq-ext export runs/demo/run --pair en-pt --format ctranslate2 --out fast >>log
  fi
  venv/bin/python -c 'import sys; from importlib.metadata import version as v
print(sys.argv[1], "passed: Python", sys.version.split()[0], "torch", v("torch"), "numpy", v("numpy"))' "$case"
  rm -rf venv
done
