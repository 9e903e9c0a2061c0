PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
LOWEST ?= .venv-lowest

.PHONY: test test-slow lint demo docs lowest

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: $(INSTALLED)
	$(BIN)/revive demo --out runs/demo-$$(date +%Y%m%d-%H%M%S)

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -q -n 2 --disable-warnings $(TESTS)

$(LOWEST)/installed: pyproject.toml constraints.txt .ci/floors.py
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) .ci/floors.py > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --constraint constraints.txt --constraint $(LOWEST)/floors.txt --editable ".[all,dev]"
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@
