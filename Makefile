PYTHON ?= python3
BIN := .venv/bin
TEST_OPTIONS ?=

.PHONY: run test test-lowest lint

run: .venv/.admin
	@exec $(BIN)/jobroll admin --demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(TEST_OPTIONS)

# Between them, these tests use each database and the libraries of every part.
LOWEST_TESTS := tests/test_metrics.py tests/console/test_pages.py \
	tests/access/test_oidc.py::test_rules_give_the_most_that_any_of_them_allows \
	tests/alerts/test_delivery.py::test_errors_are_real_and_no_redirect_or_proxy_is_used \
	tests/cli/test_job_files.py::test_yaml_means_what_it_looks_like \
	tests/executor/test_lifecycle.py::test_a_handler_in_its_own_process_logs_is_cancelled_and_crashes_alone

# The same code with each dependency at the lowest version that pyproject.toml allows.
test-lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable '.[postgres,mysql]'
	$(BIN)/uv pip install --quiet --python .venv/lowest --group harness
	.venv/lowest/bin/pytest --numprocesses 2 --dist loadfile $(TEST_OPTIONS) $(LOWEST_TESTS)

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
