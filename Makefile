PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks gpu

demo: .venv/installed
	$(BIN)/depthtrials demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

benchmarks: .venv/installed
	$(BIN)/python -m benchmarks

gpu: .venv/installed
	$(BIN)/python -c "import torch; torch.cuda.init()"
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks paper edges

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
