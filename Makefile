# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-installs lint docs benchmark

demo: .venv/has-package
	$(BIN)/kmassets demo .

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-installs: .venv/has-test
	$(BIN)/python -m pip install --quiet uv gcp-storage-emulator
	$(BIN)/python -m pytest tests/installs.py $(ARGS)

docs: .venv/has-test
	$(BIN)/python -m tests.generated_docs

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/has-benchmark
	$(BIN)/python -m benchmarks --speech $(SPEECH) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
