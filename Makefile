PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint

lab: .venv/.installed
	$(BIN)/workbench lab $(LAB_OPTIONS)

test: lint .venv/.browser
	$(BIN)/python -m pytest

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ruff format --check --isolated --line-length 100 notebooks docs README.md
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# The browser tests take the Chromium on PATH, or else Playwright's own.
.venv/.browser: | .venv/.installed
	command -v chromium \
		|| (apt-get update -qq && apt-get install -y -qq chromium) \
		|| $(BIN)/playwright install chromium
	touch $@
