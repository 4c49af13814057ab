# Every target installs what it needs, into virtual environments in this folder.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadgroup

.PHONY: help demo docs check test test-all lint

help:
	@echo "make demo    train a ResNet on handwritten digits, over two ranks"
	@echo "make docs    write the manual's generated pages from the code"
	@echo "make check   lint, and run the quick tests"
	@echo "make test    lint, build Horovod, and run the tests"
	@echo "make test-all  also build the vendors' stacks, download checkpoints, and try every family on every task"

demo: $(VENV)/.base
	$(BIN)/tf-examples launch --np=2 -- train --model=resnet --recipe=demo

docs: $(VENV)/.base
	$(BIN)/python -m docs.generate_reference
	$(BIN)/python -m docs.generate_commands

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: lint
	$(PYTEST) -m "not slow and not exhaustive"

test: $(VENV)/.test
	$(MAKE) --jobs=2 $(VENV)/.horovod lint
	$(PYTEST) -m "not exhaustive"

test-all: test .venv-intel-cpu/.ready .venv-hpu/.ready
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	$(PYTEST) -m exhaustive

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.base: $(BIN)/uv setup.cfg
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) --editable ".[test]"
	touch $@

$(VENV)/.horovod: $(VENV)/.test
	$(BIN)/tf-examples install horovod
	touch $@

# Status 2 means that the stack's Python version is not installed. Its tests then skip, and say so.
.venv-%/.ready: launch/requirements/%.txt launch/env.sh
	if env -u PYTHON launch/env.sh $*; then touch $@; else test $$? = 2; fi
