PYTHON ?= python3
# The torch that a new environment gets. Any from 2.11 to 2.16 that is built for your Python works.
TORCH ?= torch==2.16.0
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint fuzz bench package

demo: $(READY)
	$(BIN)/python -m bench --demo

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: $(READY)
	$(BIN)/python -m tests.checks --chains 100000

bench: $(READY)
	$(BIN)/python -m bench

package: $(READY)
	.ci/check-package

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
