PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := pyproject.toml meson.build meson.options \
	$(shell find src -type f -not -name '*.pyc' -not -name '*.so')
SEED ?= 0

WIDEST := $(shell grep -qs avx512bw /proc/cpuinfo && echo avx512 || echo avx2)
# Without AVX-512 in the CPU, the tests run the same 512-bit lane logic on an emulated build.
EMULATED ?= $(if $(filter avx512,$(WIDEST)),false,true)
TESTED := $(VENV)/$(if $(filter true,$(EMULATED)),emulated,installed)
# Benchmarks run with the BLAS kernels that suit the CPU, whatever the environment pins.
TIMED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --dist=worksteal
# For tools that start other tools from the environment.
ACTIVE := PATH="$(abspath $(BIN)):$$PATH"

.PHONY: demo test lint docs bench bench-peers sweep scaling soak races sanitize wheel clean
.PRECIOUS: $(VENV)/group-%

demo: $(VENV)/group-demo $(VENV)/installed
	$(BIN)/python examples/quickstart.py

test: $(VENV)/group-test $(TESTED)
	$(PYTEST) $(ARGS)

lint: $(VENV)/group-lint $(VENV)/group-adapters $(TESTED)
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

# The tests that take longest, many more random examples, and the pool under ThreadSanitizer.
soak: races
	$(MAKE) test ARGS="-m soak"
	$(MAKE) test ARGS="-m hypothesis --hypothesis-profile long"

# Python itself is not instrumented, so the runtime is preloaded, and it never frees everything.
# Tests marked `process` start programs, measure memory or are huge, which the runtime distorts.
sanitize: $(VENV)/group-test $(VENV)/installed build/sanitized
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(CURDIR)/build/sanitized \
	  $(PYTEST) --capture=sys -m "not process and not soak" $(ARGS)

# The runtime needs fixed addresses. BLAS is not instrumented, so its own threads are left out.
races: $(VENV)/group-test $(VENV)/installed build/races
	setarch -R env LD_PRELOAD="$$(g++ -print-file-name=libtsan.so)" TSAN_OPTIONS=halt_on_error=1 \
	  OPENBLAS_NUM_THREADS=1 FASTPRML_ISA=baseline PYTHONPATH=$(CURDIR)/build/races \
	  $(BIN)/python -m pytest --capture=sys tests/test_races.py $(ARGS)

# The sanitizers miss a read of an unset local, so locals start as a pattern that spoils results.
# Cython has no block scopes, and AddressSanitizer sees what UBSan's checks of pointers do. Those
# two kinds would keep every vector in memory, and make the build seven times as long.
build/sanitized: FLAGS = -fno-sanitize-recover=all -ftrivial-auto-var-init=pattern \
	-fno-sanitize-address-use-after-scope -fno-sanitize=null,vptr,object-size,pointer-overflow
build/sanitized: OPTIONS = b_sanitize=address,undefined checked=true widest=$(WIDEST)
build/races: OPTIONS = b_sanitize=thread widest=baseline
build/sanitized build/races: $(SOURCES) $(VENV)/created
	rm -rf $@
	CXXFLAGS="-g1 $(FLAGS)" $(BIN)/python -m pip install --no-deps --target $@ . \
	  $(addprefix -Csetup-args=-D,b_lundef=false optimization=1 $(OPTIONS))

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
