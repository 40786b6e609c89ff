# shellcheck shell=bash
# Sourced by the recipes.

set -euo pipefail

# Use the checkout's environment unless another one is active.
venv="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv"
if ! command -v fairseq-ext >/dev/null; then
  make -s -C "$venv/.." setup >&2
  PATH="$venv/bin:$PATH"
fi

# Show a command, then run it.
run() {
  { printf '\n$'; printf ' %q' "$@"; printf '\n'; } >&2
  "$@"
}
