#!/usr/bin/env bash
# Builds a virtual environment with this checkout installed in it. `make setup` calls this.
#
#   scripts/setup.sh VENV
#
# PYTHON names the interpreter, and TORCH the requirement for torch.

set -euo pipefail

venv=${1:?usage: scripts/setup.sh VENV}
python=${PYTHON:-python3}
compiler=${CXX:-c++}

fail() {
  echo "error: $*" >&2
  exit 1
}

command -v "$python" >/dev/null ||
  fail "there is no $python. Install Python 3.10 to 3.13, or name one: make setup PYTHON=python3.12"
"$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 13))' ||
  fail "$python is $("$python" -V 2>&1), and fairseq-ext needs 3.10 to 3.13." \
    "Name another: make setup PYTHON=python3.12"
command -v "${compiler%% *}" >/dev/null ||
  fail "there is no C++ compiler ($compiler), and fairseq builds from source." \
    "Install one: apt install g++ on Debian or Ubuntu, xcode-select --install on macOS"
[[ -f $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
  fail "$python has no C headers, and fairseq builds from source." \
    "Install them: apt install python3-dev on Debian or Ubuntu"
"$python" -m venv "$venv" ||
  fail "$python cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv"

echo "Installing into $venv. This takes a few minutes, once." >&2
install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }

# fairseq needs omegaconf 2.0, whose metadata later pips refuse to read.
install 'pip==24.0'
install "${TORCH:-torch==2.13.0}"
install --editable "$(cd "$(dirname "$0")/.." && pwd)[dev]"

"$venv/bin/python" - >&2 <<'PYTHON'
import torch

built_for = torch.version.cuda and f"CUDA {torch.version.cuda}"
built_for = built_for or (torch.version.hip and f"ROCm {torch.version.hip}")
if built_for:
    print(f"Installed torch {torch.__version__}, built for {built_for}.", end=" ")
    print(f"GPUs that it can use: {torch.cuda.device_count() if torch.cuda.is_available() else 0}.")
else:
    print(f"Installed torch {torch.__version__}, built without CUDA: training will use the CPU.")
    print("For a GPU, see docs/devices.md.")
PYTHON
