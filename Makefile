# Each target creates the environment that it needs. To use another Python:
#     make test PYTHON=python3.14 VENV=.venv-3.14
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Tests mostly wait for disks and other processes, so more of them run at once than there are cores.
PYTEST := $(BIN)/python -m pytest -q -n 4 --dist worksteal
# Or each of the tests' many processes would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-replay torture simulate lint bench docs surface wheel

demo: $(VENV)/.core
	$(BIN)/casework demo

test: $(VENV)/.test
	$(PYTEST) -m "not (slow or deferred or manual)"

test-slow: $(VENV)/.models
	$(PYTEST) -m "slow or deferred"

test-replay: $(VENV)/.replay
	$(PYTEST) -m "not slow" tests/replay

# For another seed or size: make torture OPTIONS="--seed=2 --kills=100"
torture: $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python -m torture sqlite $(OPTIONS)
	PYTHONPATH=tests $(BIN)/python -m torture postgres $(OPTIONS)

# A million histories. To see all that happens in one: make simulate OPTIONS="--seed=7 --count=1"
simulate: $(VENV)/.core
	PYTHONPATH=tests $(BIN)/python -m simulation $(OPTIONS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check src tests bench examples
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python bench/compare.py

# Builds the manual into site/, and fails on a broken link or an example that does not run.
docs: $(VENV)/.docs
	$(BIN)/python tests/support/cli_reference.py
	$(BIN)/zensical build --clean --strict
	$(PYTEST) tests/docs/test_examples_in_docs.py

surface: $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python -m support.surface

wheel: $(VENV)/.core
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

# Every extra and test library that has a build for this machine. Tests skip without the others.
$(VENV)/.test: $(VENV)/.core requirements-dev.txt
	PYTHONPATH=tests $(BIN)/python -m support.libraries
	touch $@

# Without the other extras, whose libraries may not yet be built for the newest Python.
$(VENV)/.replay: $(VENV)/.core requirements-dev.txt
	$(INSTALL) -e '.[postgres]' -c requirements-dev.txt anyio pytest pytest-timeout pytest-xdist
	touch $@

$(VENV)/.models: $(VENV)/.test requirements-models.txt
	$(INSTALL) -r requirements-models.txt
	touch $@

$(VENV)/.lint: $(VENV)/.test requirements-lint.txt
	$(INSTALL) -r requirements-lint.txt
	touch $@

$(VENV)/.docs: $(VENV)/.test requirements-docs.txt
	$(INSTALL) -r requirements-docs.txt
	touch $@

$(VENV)/.bench: $(VENV)/.test bench/requirements.txt
	$(INSTALL) -r bench/requirements.txt
	touch $@
