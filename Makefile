PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench calibrate demo docs lint pictures studies test traces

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

bench: .venv/.installed
	$(BIN)/python benchmarks/run.py

traces: .venv/.installed
	$(BIN)/python traces/rebuild.py

# The shipped constants. The four sources that are only reported are largely inferred.
MEASUREMENTS ?= ../shared/measurements
calibrate: .venv/.installed
	@mkdir -p out
	$(BIN)/kelisim calibrate $(MEASUREMENTS)/*.csv --afresh --output kelisim/fitted.yaml \
		--report-only megatron-h100-2024 --report-only llama3-2024 --report-only caraml-2024 \
		--report-only rocm-megatron-2025 --report out/accuracy.html --json > out/calibration.json
	$(BIN)/python docs/accuracy.py out/calibration.json out/accuracy.html

docs: .venv/.installed
	$(BIN)/python docs/reference.py
	$(BIN)/python docs/rebuild.py

studies: .venv/.installed
	for study in examples/studies/[a-z]*.py; do $(BIN)/python $$study || exit; done

pictures: .venv/.installed
	$(BIN)/python docs/report_picture.py
	$(BIN)/python -m tests.web.picture docs/images/web.png
	$(BIN)/python -m tests.support.screenshot traces/1f1b.pftrace.gz docs/images/1f1b.png \
		--size 1400x745 --open '^stage 3'

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@touch $@
