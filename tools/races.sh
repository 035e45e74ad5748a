#!/usr/bin/env bash
# Runs the tests of the thread pool on a build with ThreadSanitizer.
# Usage: tools/races.sh PYTHON [PYTEST ARGUMENTS]
set -euo pipefail
python=$1
shift
target=$PWD/build/races

rm -rf "$target"
CXXFLAGS=-g1 "$python" -m pip install --no-deps --target "$target" . -Csetup-args=-Db_sanitize=thread \
  -Csetup-args=-Db_lundef=false -Csetup-args=-Doptimization=1 -Csetup-args=-Dbaseline_only=true

# The runtime needs fixed addresses. BLAS is not instrumented, so its own threads are left out.
setarch -R env LD_PRELOAD="$(g++ -print-file-name=libtsan.so)" TSAN_OPTIONS=halt_on_error=1 \
  OPENBLAS_NUM_THREADS=1 FASTPRML_ISA=baseline PYTHONPATH="$target" \
  "$python" -m pytest --capture=sys tests/test_races.py "$@"
