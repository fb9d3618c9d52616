# Each target installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
PINS ?= constraints.txt
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(PINS)
# ONNX Runtime reports usage to its makers unless told not to.
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint docs wheel pins oldest

demo: $(VENV)/installed
	$(BIN)/broadloom demo

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rewrites what is generated from the code: the reference pages, and the stubs that editors read.
docs: $(VENV)/installed-dev
	$(BIN)/python docs/generate_stubs.py
	$(BIN)/python docs/reference/generate.py

# Builds the wheel, installs it into a clean environment outside the checkout, and runs the demo there.
wheel: $(BIN)/python
	.ci/check-wheel $(BIN)/python

# Moves every pin to the newest version that Python 3.11 to 3.13 allow.
pins: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.11 --upgrade \
		--no-annotate --no-header --output-file constraints.txt

# Runs the tests on the oldest version of each library that pyproject.toml allows.
oldest: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	mkdir -p $(VENV)/oldest
	$(BIN)/uv pip compile pyproject.toml --quiet --resolution lowest-direct --python $(BIN)/python \
		$(addprefix --extra ,arrow cluster onnx serve tensorboard tfrecord tune) --output-file $(VENV)/oldest/pins.txt
	$(MAKE) test VENV=$(VENV)/oldest PINS=$(VENV)/oldest/pins.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14) and "Broadloom needs Python 3.11 to 3.13: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(PINS) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml $(PINS) | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/installed
