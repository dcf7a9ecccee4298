PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/kafka.installed

demo: .venv/kafka.installed
	@$(BIN)/fraud-stream demo $(ARGS)

test: .venv/dev.installed
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/kafka.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[kafka]'
	$(BIN)/python -m stream.cli.compile
	@touch $@

.venv/dev.installed: .venv/kafka.installed
	$(BIN)/pip install --quiet --editable '.[kafka,tune,dev]'
	@touch $@
