VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: help setup demo check test lint

help:
	@echo "make setup   build $(VENV); PYTHON=python3.12 or TORCH=torch==2.9.1 to choose"
	@echo "make demo    train and use a small model, offline"
	@echo "make check   run the linters, and the tests that start no process and train nothing"
	@echo "make test    run the tests"
	@echo "make lint    run ruff, mypy, import-linter and shellcheck"

setup: $(READY)

$(READY): pyproject.toml setup.py fairseq_ext_repairs.pth scripts/setup.sh
	@scripts/setup.sh $(VENV)
	@touch $@

demo: $(READY)
	$(BIN)/fairseq-ext demo

check: lint
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --quick

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck -x .ci/run scripts/*.sh
