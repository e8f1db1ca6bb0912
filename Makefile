PYTHON ?= python3
BIN := .venv/bin
TEST_OPTIONS ?=

.PHONY: run test lint

run: .venv/.admin
	@exec $(BIN)/jobroll admin --demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(TEST_OPTIONS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.admin: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[admin]'
	@touch $@

# Dependency groups need pip 25.1.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable '.[postgres,mysql]' --group dev
	@touch $@ .venv/.admin
