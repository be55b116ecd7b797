PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
BIN := .venv/bin
# A file's tests stay in one process, so that its fixtures are made once.
PYTEST := pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo quick oldest test test-gpu torch lint benchmarks bytecode

# The example is a PyTorch model, so the demo runs with that environment active.
demo: .venv/installed .venv/torch/exporter
	VIRTUAL_ENV=$(CURDIR)/.venv/torch $(BIN)/trtbot demo

quick: .venv/installed-dev bytecode
	$(BIN)/$(PYTEST) -n 2 -m quick

# The quick tests on the oldest Python, with the lowest version that each dependency allows.
oldest: .venv/oldest/installed
	.venv/oldest/bin/python -m compileall -q bot ci runner
	.venv/oldest/bin/$(PYTEST) -n 2 -m quick

# The third process fills the time in which another waits for a lease, a poll or a time limit.
test: .venv/installed-dev bytecode
	$(BIN)/$(PYTEST) -n 3

# Fails, rather than skips, where there is no GPU.
test-gpu: .venv/installed-dev
	TRTBOT_TEST_REQUIRE_GPU=1 $(BIN)/pytest -m gpu

# A repository's own Python, for the tests that need PyTorch. It cannot share trtbot's.
torch: .venv/torch/installed

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# NAMES='minilm growth' runs only those.
benchmarks: .venv/installed-dev .venv/transformers/installed bytecode
	$(BIN)/python -m benchmarks $(NAMES)

# As pip does for a user. With PYTHONDONTWRITEBYTECODE set, each process would compile it all again.
bytecode: .venv/installed
	$(BIN)/python -m compileall -q bot ci runner

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The test tools come second, and must leave those versions as they are.
.venv/oldest/installed: pyproject.toml | .venv/installed
	$(OLDEST_PYTHON) -m venv --clear $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct \
		--requirements pyproject.toml --extra postgres
	$(BIN)/uv pip freeze --quiet --python $(@D) > $(@D)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(@D) --compile-bytecode --constraints $(@D)/lowest.txt \
		--editable '.[dev]'
	touch $@

# What the demo needs of that environment.
.venv/torch/exporter: tests/torch-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint $< torch onnx
	touch $@

.venv/torch/installed: tests/torch-requirements.txt
	$(PYTHON) -m venv .venv/torch
	.venv/torch/bin/pip install --quiet --requirement $<
	touch $@

# For the benchmarks' public models. It lies apart, since the tests' PyTorch must do without it.
.venv/transformers/installed: | .venv/torch/installed
	.venv/torch/bin/pip install --quiet --target $(@D) 'transformers==5.27.*' numpy==2.4.6
	touch $@
