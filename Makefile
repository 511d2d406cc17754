PYTHON ?= python3
BIN := .venv/bin

.PHONY: gate test lint constraints

gate: .venv/ready
	$(BIN)/nngate run

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Pin the development environment again, after a change to the dependencies.
constraints:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev \
		--no-header --no-annotate --output-file constraints.txt pyproject.toml
