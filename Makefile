PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench docs

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/residb demo $(SOURCE)

test: install
	OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench SOURCE=pile/ LABELS="sst2.csv:target ewt.conllu:upos"`, with ONLY=text for one of them.
ONLY ?= text activations probing precision dictionary sweep pairs scale $(if $(LABELS),labels)
bench: install
	$(if $(SOURCE)$(LABELS),,$(error Name the text to measure on, as in `make bench SOURCE=pile/`))
	set -e; for name in $(ONLY); do \
		$(BIN)/python benchmarks/$$name.py $$([ $$name = labels ] && echo "$(LABELS)" || echo "$(SOURCE)"); \
	done

# Rewrites the reference pages and the type stub from the SQL comments, the commands' help and the docstrings.
docs: install
	$(BIN)/python -m docs.generate
