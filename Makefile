# `make demo`, `make test`, `make test-firefox`, `make lint` and `make bench-NAME`.
# Each builds .venv when it must.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-firefox lint

demo: .venv/.core
	$(BIN)/stallmap demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-firefox: .venv/.dev
	$(BIN)/pytest --browser firefox -m browser

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-%: .venv/.dev
	$(BIN)/python -m benchmarks.$*

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.core
