PYTHON ?= python3
MODEL ?= local
BIN := .venv/bin
# Without compiled bytecode, Ray's processes take four times as long to start.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt
# Tests of one file share a served team, so each file stays on one worker.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --durations 15

.PHONY: demo test test-full lint bench constraints

demo: .venv/.runtime
	$(BIN)/shoal run examples/orders "Count last week's orders and write a trend report" \
		--to weekly --model "$(MODEL)"

test: .venv/.dev
	$(PYTEST) -m "not full"

test-full: .venv/.peers tests/node/node_modules/.installed
	$(PYTEST) -m full

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy shoal
	$(BIN)/lint-imports

bench: .venv/.peers
	$(BIN)/python -m benchmarks $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --group peers -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.runtime
	$(INSTALL) --group dev
	touch $@

.venv/.peers: .venv/.dev
	$(INSTALL) --group peers
	touch $@

tests/node/node_modules/.installed: tests/node/package.json
	rm -rf $(@D)
	npm install --silent --no-package-lock --prefix tests/node
	touch $@
