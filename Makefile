PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/.installed

.PHONY: run test lint install

run: $(INSTALLED)
	$(BIN)/fedsim run scenarios/mimic3_yearly.yaml

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile

# mypy and import-linter cannot follow an editable install's folder mapping, so they read a plain one.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/python -m pip install --quiet --no-deps --target build/lint .
	cd build/lint && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p fedsim
	cd build/lint && $(BIN)/lint-imports ../../pyproject.toml --no-cache

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
