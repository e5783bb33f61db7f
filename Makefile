PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint wheel-check docs benchmarks

demo: .venv/installed
	$(BIN)/metamodel run beta-cell --out results/beta-cell

test: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs a study and a generated plugin from a built wheel, in an environment and a folder that know nothing of the checkout.
wheel-check: .venv/installed-dev
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(BIN)/python -m build --outdir "$$folder" >/dev/null; \
	$(BIN)/python -m venv "$$folder/env"; \
	cd "$$folder"; \
	env/bin/pip install --quiet --no-compile *.whl; \
	env/bin/metamodel run gsis --out results; \
	test -s results/report.html; \
	env/bin/metamodel new-plugin my-lab; \
	env/bin/pip install --quiet --no-compile './my-lab[test]'; \
	test "$$(env/bin/metamodel list | grep -c '(from my-lab)')" = 3; \
	env/bin/pytest --quiet my-lab; \
	env/bin/metamodel run my-lab/example.yaml --out culture; \
	grep -q '^culture.rate,' culture/parameters.csv

# Runs the tutorials, and builds the site into build/site/. Any warning, such as for a broken link, is an error.
docs: .venv/installed-dev
	rm -rf build/site build/doctrees build/jupyter_execute
	OPENBLAS_NUM_THREADS=1 $(BIN)/sphinx-build --fail-on-warning --conf-dir docs/site --doctree-dir build/doctrees . build/site

benchmarks: .venv/installed-dev
	$(BIN)/pytest -m long
	$(BIN)/python benchmarks/exact.py
	$(BIN)/python benchmarks/ode.py

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 or newer is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
