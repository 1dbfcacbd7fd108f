PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-unit lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 13) or sys.exit("Run make with PYTHON=python3.11 or python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,pretrained,server]'
	touch $@

demo: install
	$(BIN)/cineloop demo

test: install
	$(BIN)/pytest

test-unit: install
	$(BIN)/pytest -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
