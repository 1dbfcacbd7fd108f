PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# uv is several times faster, but it does not read pip's settings. So pip installs PyTorch, whose build those may
# choose, and all the rest too if they name a mirror.
PIP := $(BIN)/pip install --no-compile
INSTALL = $(if $(shell $(BIN)/pip config list | grep '\.index-url'),$(PIP),$(BIN)/uv pip install --python $(BIN)/python)

.PHONY: install demo test test-unit coverage lint benchmark

install: .venv/installed

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 13) or sys.exit("Run make with PYTHON=python3.11 or python3.12")'
	$(PYTHON) -m venv .venv
	$(PIP) --quiet --constraint constraints.txt uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(PIP) --quiet --constraint constraints.txt torch
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[dev,pretrained,server]'
	@touch $@

demo: install
	$(BIN)/cineloop demo

test: install
	$(BIN)/$(PYTEST)

test-unit: install
	$(BIN)/$(PYTEST) -m "not slow"

coverage: install
	$(BIN)/coverage erase
	$(BIN)/coverage run -m $(PYTEST)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage html --quiet
	$(BIN)/coverage report

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m benchmarks
