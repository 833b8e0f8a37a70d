VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= python3
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench gpu-check

demo: $(VENV)/.installed
	$(BIN)/ocgnn-scale train --dataset demo

test: $(VENV)/.developing
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.developing
	$(BIN)/python -m bench

# On the machine's own Python and torch: a GPU machine often has no network to install from.
gpu-check:
	$(PYTHON) -m bench.gpu_check

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

# Triton, which has only Linux builds, runs the GPU kernels' tests on the CPU.
$(VENV)/.developing: $(VENV)/.installed
	$(PIP) --editable '.[test,lint]' 'triton; sys_platform == "linux"'
	touch $@
