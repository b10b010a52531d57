PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/pip install

.PHONY: install demo test test-long test-lowest lint bench results docs site

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet $(PIP_FLAGS) --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/residb demo $(SOURCE)

test: install
	OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not long"

# The exhaustive checks that would take `make test` past a quarter of an hour.
test-long: install
	OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(BIN)/pytest --numprocesses 2 -m long

# The tests again, on the lowest version of each dependency that pyproject.toml allows. Unless torch's
# CPU builds are on the package index, this downloads its CUDA libraries, which take several GB.
test-lowest: install
	$(INSTALL) --quiet uv
	$(BIN)/uv venv --allow-existing --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --system-certs --python .venv-lowest --resolution lowest-direct --editable '.[dev]'
	OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 .venv-lowest/bin/pytest --numprocesses 2 --dist loadgroup

lint: install site
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench SOURCE=pile/ LABELS="sst2.csv:target ewt.conllu:upos" TASK=ioi.csv SWAPS=filler_gap_obj.csv`,
# with ONLY=text for one of them. Each input adds the benchmarks that need it.
ON_TEXT := text diff capture search probing scoring precision dictionary sweep generation signals pairs geometry report many_runs scale estimates transcoder peers gpu
ON_TASK := behaviour edits patching paths task_precision
BENCHMARKS := look workbench graphs monitors edges $(if $(SOURCE),$(ON_TEXT)) $(if $(LABELS),labels wide) $(if $(TASK),$(ON_TASK)) $(if $(SWAPS),interchange)
bench: install
	set -e; for name in $(or $(ONLY),$(BENCHMARKS)); do \
		case $$name in labels|wide) data="$(LABELS)";; interchange) data="$(SWAPS)";; \
			behaviour|edits|patching|paths|task_precision) data="$(TASK)";; *) data="$(SOURCE)";; esac; \
		$(BIN)/python benchmarks/$$name.py $$data; \
	done

# `make results SOURCE=data/`, with ONLY=pairs for one study. It resumes from the stores in STORES.
STUDIES := $(filter-out page paper_games,$(basename $(notdir $(wildcard studies/*.py))))
results: install
	$(if $(SOURCE),,$(error Name the data, as in `make results SOURCE=data/`))
	set -e; for name in $(or $(ONLY),$(STUDIES)); do SOURCE="$(SOURCE)" $(BIN)/python studies/$$name.py; done

# Rewrites the reference pages and the type stub from the code, and builds the manual as a site in build/site.
docs: install
	$(BIN)/python -m docs.generate
	$(MAKE) site

site: install
	rm -rf build/pages && mkdir -p build/pages
	cp -r README.md CHANGELOG.md docs examples build/pages
	$(BIN)/mkdocs build --strict
