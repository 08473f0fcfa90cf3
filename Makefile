PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test system lint parity acceptance benchmark speedrun gpu requirements

demo: install
	$(BIN)/python launch.py run nsp

install: .venv/.installed

# `make test BIN=other-venv/bin` takes that environment as it is, for instance with the newest JAX.
DEV := $(if $(filter .venv/bin,$(BIN)),.venv/.dev)

# The tests' models are toys, so compiling is nearly all of their time. XLA's older code generator takes a
# third as long, and all the tests' processes share their compilations. From jax 0.11 on, its flag is fatal.
OLDER_GENERATOR = $(shell $(BIN)/python -c 'from jaxlib.version import __version_info__ as version; \
	print("--xla_cpu_use_fusion_emitters=false" * (version < (0, 11)))')
QUICKLY = JAX_DISABLE_MOST_OPTIMIZATIONS=1 XLA_FLAGS=$(OLDER_GENERATOR) \
	JAX_COMPILATION_CACHE_DIR="$(CURDIR)/.pytest_cache/compiled" JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0.1

test: $(DEV)
	$(QUICKLY) $(BIN)/pytest -q -n 2 --dist loadfile $(PYTEST_FLAGS)

system: $(DEV)
	$(QUICKLY) $(BIN)/pytest -q -n 2 --dist loadgroup -m system $(PYTEST_FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

PARITY ?= parity
parity: .venv/.references
	$(if $(QUICK),$(QUICKLY)) $(BIN)/pytest -q -m "$(PARITY)" $(PYTEST_FLAGS)

acceptance: .venv/.dev
	$(BIN)/pytest -v -m acceptance $(PYTEST_FLAGS)

benchmark: .venv/.references
	$(BIN)/python -m benchmarks.cpu --data-dir "$(DATA)" $(ROWS)

speedrun: install
	$(BIN)/python -m experiments.speedrun.clean_text "$(DATA)"
	$(BIN)/python launch.py run experiments/speedrun/record.py --data-dir "$(DATA)" --out runs/speedrun --workers 2

# In the caller's own environment, which has JAX and PyTorch for CUDA.
NUMERICAL := tests/backend tests/models $(addprefix tests/training/test_,$(addsuffix .py,optimizers precision step trainables)) \
	tests/runs/test_together.py
gpu:
	BERT_JAX_TEST_PLATFORM=cuda XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTHON) -m pytest -q -n 8 $(NUMERICAL)
	$(PYTHON) -m benchmarks.gpu --data-dir "$(DATA)" --minutes 8 --out benchmarks/results/gpu.json $(ROWS)

# Pins the newest releases that pyproject.toml allows. Needs uv.
COMPILE := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate
requirements:
	echo "jax==0.10.2" | $(COMPILE) --constraints - > requirements.txt
	$(COMPILE) --extra dev --constraints requirements.txt | grep -vxFf requirements.txt > requirements-dev.txt

.venv/.installed: requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -r requirements.txt
	touch $@

.venv/.dev: .venv/.installed requirements-dev.txt
	$(BIN)/python -m pip install -q -r requirements.txt -r requirements-dev.txt
	touch $@

.venv/.references: .venv/.dev
	$(BIN)/python -m pip install -q -c requirements.txt torch==2.13.0 transformers==5.27.1 accelerate==1.16.0 \
		sentence-transformers==6.3.0 onnx==1.24.0 onnxruntime==1.32.0
	touch $@
