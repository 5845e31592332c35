PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
TOOLS := $(VENV)/installed-dev

.PHONY: demo test lint conformance benchmarks

demo: $(INSTALLED)
	@$(BIN)/regraft demo

test: $(TOOLS)
	$(BIN)/pytest -q -n auto

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: $(TOOLS)
	tools/install-oracles
	$(BIN)/pytest -q -n auto --dist loadfile -m conformance

benchmarks: $(TOOLS)
	tools/install-oracles
	for name in caffe darknet keras_models weights tf_graphs tflite porting port samediff verify torch_source batches; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

$(INSTALLED): pyproject.toml
	@echo "Setting up $(VENV)" >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --editable .
	@$(BIN)/python -m compileall -q src
	@touch $@

$(TOOLS): $(INSTALLED)
	@$(BIN)/pip install --quiet --editable ".[dev,dask]"
	@touch $@
