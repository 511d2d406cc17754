PYTHON ?= python3
BIN := .venv/bin

TENSORFLOWS := 1.13.2 1.14.0 1.15.5 2.12.1 2.15.1 2.16.1 2.22.0
TOOLCHAINS := litert==1.4.0 litert openvino==2024.6.0 openvino==2025.4.1 openvino \
	rknn==2.3.0 rknn==2.3.2 rknn onnxruntime==1.22.1 onnxruntime

.PHONY: gate test test-all matrix lint constraints

gate: .venv/ready
	$(BIN)/nngate doctor --install
	$(BIN)/nngate run -n 2

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

# What `test` leaves out or may skip. Here a missing tool is a failure.
test-all: .venv/ready
	$(BIN)/pytest -n 2 --dist loadgroup -m 'slow or skipif' --no-skips

matrix: .venv/ready
	$(BIN)/nngate run patterns models \
		$(addprefix --framework=tensorflow==,$(TENSORFLOWS)) $(addprefix --toolchain=,$(TOOLCHAINS))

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
