PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
UV := UV_PROJECT_ENVIRONMENT=$(abspath $(VENV)) UV_PYTHON=$(BIN)/python $(BIN)/uv
# --inexact keeps pip, uv and the groups that other targets installed.
SYNC := $(UV) sync --quiet --frozen --inexact
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

.PHONY: install demo lint test test-unit test-containers docs bench lock descriptor

install: $(VENV)/.run

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

$(VENV)/.run: pyproject.toml uv.lock | $(BIN)/uv
	$(SYNC)
	touch $@

$(VENV)/.dev: $(VENV)/.run
	$(SYNC) --group dev
	touch $@

demo: $(VENV)/.run
	$(BIN)/tdamci-demo demo

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

test: lint
	$(PYTEST) --cov

test-unit: $(VENV)/.dev
	$(PYTEST) -m "not integration"

test-containers: $(VENV)/.dev
	tests/containers/prepare.sh
	$(BIN)/pytest tests/containers $(PYTEST_OPTIONS)

docs: $(VENV)/.dev
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(SUITES)

# Update the pins after editing the dependencies. LOCK_OPTIONS=--upgrade takes the latest releases.
lock: | $(BIN)/uv
	$(UV) lock $(LOCK_OPTIONS)
	$(UV) export --quiet --frozen --all-groups --no-emit-project --no-hashes --no-annotate --output-file constraints.txt

descriptor: $(VENV)/.run
	$(BIN)/python -m tdamci_bids.cli.boutiques > boutiques/tdamci.json
	$(BIN)/python docs/update_options.py
