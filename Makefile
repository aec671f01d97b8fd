PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint traces

demo: .venv/.installed
	@mkdir -p out
	$(BIN)/kelisim run examples/gpt3-175b.yaml --trace out/gpt3-175b.pftrace

test: .venv/.installed
	$(BIN)/pytest -q -n auto --dist loadgroup

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

traces: .venv/.installed
	$(BIN)/python traces/rebuild.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
