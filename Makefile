# Every target sets up what it needs: the virtual environment, the packages and the compiled op.

PYTHON ?= python3
BIN := .venv/bin
OP := tfra/native/libtfra.so
CXX_FILES := $(wildcard ops/*.cc ops/*/*.cc ops/*/*.h)
OP_FILES := $(filter-out ops/checks/%,$(CXX_FILES))

# Or each process would compile TensorFlow's Python anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-backends test-install lint bench docs wheel op check-tools

# TensorFlow's logs go to a file.
DEMO_LOG := build/demo.log
quietly = $(BIN)/python $(1) 2>> $(DEMO_LOG) || { echo "$(1) failed: see $(DEMO_LOG)."; exit 1; }

demo: op
	@mkdir -p build && : > $(DEMO_LOG)
	@echo "Training on data that is stored class by class, which takes about a minute."
	@$(call quietly,examples/quickstart.py)
	@echo "The same on two workers:"
	@$(call quietly,examples/multi_worker.py)

# Huge pages speed up tracing.
PYTEST := GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/python -m pytest
BY_FILE := --dist loadfile --no-loadscope-reorder

test: op .venv/has-test
	$(PYTEST) -n 2 $(BY_FILE) $(ARGS)

# Three processes keep two cores busy while tests wait for workers.
test-slow: op .venv/has-test
	$(PYTEST) -n 3 $(BY_FILE) -m slow $(ARGS)

# In an environment of its own, since TensorFlow imports JAX wherever it finds it.
test-backends: op
	$(PYTHON) -m venv .venv/backends
	.venv/backends/bin/python -m pip install --quiet --editable '.[backends]'
	.venv/backends/bin/python -m pytest -m backends $(ARGS)

test-install: op .venv/has-test
	$(BIN)/python -m pytest -m downloads $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run -Werror $(CXX_FILES)
	$(CXX) -std=c++17 -Wall -Wextra -Werror -fsyntax-only $(filter %.cc,$(OP_FILES))

bench: op .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict --site-dir build/site

# auditwheel fails if the op needs a library that not every Linux has, and tags the wheel.
wheel: .venv/has-wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

op: $(OP)

# One install serves both `test` and `lint`. pip takes minutes to find a boto3 that suits s3fs.
check-tools: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[test,lint]'
	touch .venv/has-test .venv/has-lint

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Installing the project also compiles the op.
$(OP): $(OP_FILES) setup.py pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .

.venv/has-%: pyproject.toml | $(OP)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

include ops/checks/checks.mk
