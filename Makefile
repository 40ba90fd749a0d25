PYTHON ?= python3
# Pinned here, not in the package's metadata, so that installing kernscope never replaces a torch.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: help demo test lint gpu-check

help:
	@echo "make demo   compare four softmax implementations, one of them subtly wrong"
	@echo "make test   run the tests"
	@echo "make lint   run ruff, mypy and import-linter"
	@echo "make gpu-check   run every GPU test and example on an NVIDIA GPU"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@

# compare exits 1 because it catches the wrong kernel, which is what the demo is there to show.
demo: .venv/installed
	$(BIN)/kernscope compare $(addprefix examples/softmax/,reference.py fused.py logsumexp.py tiled.py) \
		|| [ $$? -eq 1 ]

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS="--seconds 480" stops between steps, and the same command goes on from there.
gpu-check: .venv/installed
	$(BIN)/python scripts/gpu_check.py $(ARGS)
