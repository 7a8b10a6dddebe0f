# Each target builds what it needs in $(VENV). PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
BENCH ?= glm selection rsa rdm images inputs embeddings concepts maps study catalog encoding

.PHONY: demo test lint bench docs constraints

demo: $(VENV)/.core
	$(BIN)/voxlex demo demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# `make bench BENCH="glm rsa"` runs some. docs/ gives the commands of the longer experiments.
bench: $(VENV)/.bench
	set -e; for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py; done

docs: $(VENV)/.core
	$(BIN)/voxlex jobs --markdown > docs/jobs.md

# Needs uv. Versions are pinned for every supported Python at once.
constraints:
	uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[all,dev]'
	touch $@ $(VENV)/.core

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) '.[bench]'
	touch $@
