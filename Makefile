PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := pyproject.toml meson.build meson.options \
	$(shell find src -type f -not -name '*.pyc' -not -name '*.so')
SEED ?= 0

# Without AVX-512 in the CPU, the tests run the same 512-bit lane logic on an emulated build.
EMULATED ?= $(shell grep -qs avx512bw /proc/cpuinfo && echo false || echo true)
# Benchmarks run with the BLAS kernels that suit the CPU, whatever the environment pins.
TIMED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python
# For tools that start other tools from the environment.
ACTIVE := PATH="$(abspath $(BIN)):$$PATH"

.PHONY: demo test lint docs bench bench-peers sweep scaling races sanitize wheel clean
.PRECIOUS: $(VENV)/group-%

demo: $(VENV)/group-demo $(VENV)/installed
	$(BIN)/python examples/quickstart.py

test: $(VENV)/group-test $(VENV)/$(if $(filter true,$(EMULATED)),emulated,installed)
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/group-lint $(VENV)/group-adapters $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(ACTIVE) cython-lint src
	$(BIN)/mypy

docs: $(VENV)/group-docs
	$(ACTIVE) mkdocs build --strict

# ARGS=--benchmark-autosave keeps a run, and ARGS=--benchmark-compare compares with the last kept.
bench: $(VENV)/group-bench $(VENV)/installed
	$(TIMED) -m pytest bench $(ARGS)

bench-peers: $(VENV)/group-peers $(VENV)/installed
	$(TIMED) -m bench.compare --peers --write $(ARGS)

sweep: $(VENV)/group-peers $(VENV)/installed
	$(TIMED) -m bench.sweep --peers --seed $(SEED) $(ARGS)

scaling: $(VENV)/group-peers $(VENV)/installed
	$(TIMED) -m bench.scaling --seed $(SEED) $(ARGS)

races: $(VENV)/group-test
	tools/races.sh $(BIN)/python $(ARGS)

sanitize: $(VENV)/group-test $(VENV)/installed
	tools/sanitize.sh $(BIN)/python $(ARGS)

wheel: $(VENV)/group-wheel
	rm -rf dist wheelhouse
	$(BIN)/python -m build
	$(ACTIVE) auditwheel repair --strip dist/*.whl

clean:
	rm -rf $(VENV) build dist site wheelhouse

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

$(VENV)/group-%: pyproject.toml $(VENV)/created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(VENV)/installed: $(SOURCES) $(VENV)/created
	$(BIN)/python -m pip install .
	rm -f $(VENV)/emulated
	touch $@

$(VENV)/emulated: $(SOURCES) $(VENV)/created
	$(BIN)/python -m pip install . -Csetup-args=-Demulated=true
	touch $@ $(VENV)/installed
