PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench docs

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/residb demo $(SOURCE)

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/pairs.py

# Rewrites the reference pages from the SQL comments and the commands' help.
docs: install
	$(BIN)/python docs/generate.py
