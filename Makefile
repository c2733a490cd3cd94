PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint site docs reference bench

demo: $(VENV)/.installed
	$(BIN)/handsetlab demo

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 3 --dist worksteal

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: $(VENV)/.installed-docs
	$(BIN)/python -m sphinx --fail-on-warning --nitpicky --fresh-env --quiet docs site

docs: site $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 3 --dist worksteal tests/manual

reference: $(VENV)/.installed
	$(BIN)/python -m docs.tools.reference

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(NAME)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
