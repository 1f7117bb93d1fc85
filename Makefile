PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.ready

.PHONY: demo test lint docs bench bundle catalog conformance

demo: $(READY)
	@$(BIN)/python -m tools.demo

test: $(READY)
	$(BIN)/python -m pytest -q -rs

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python -m tools.reference

bench: $(READY)
	@$(BIN)/python -m tools.bench

bundle: $(READY)
	$(BIN)/python -m tools.bundle

catalog: $(READY)
	PATH="$(BIN):$$PATH" $(BIN)/python -m tools.catalog $(VLLM)

conformance: $(READY)
	PATH="$(BIN):$$PATH" $(BIN)/python -m tools.conformance $(VLLM) $(OPTIONS)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
