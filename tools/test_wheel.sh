#!/usr/bin/env bash
# Runs the tests on one wheel under each Python, with the oldest dependencies that the project
# declares and with the newest.
# Usage: tools/test_wheel.sh WHEEL PYTHON...
set -euo pipefail
wheel=$1
shift

for python in "$@"; do
  venv=build/wheel-test
  rm -rf "$venv"
  "$python" -m venv "$venv"
  "$venv/bin/pip" install --quiet 'pip>=25.1'
  oldest=("numpy==2.0.*" "scipy==1.15.*" "threadpoolctl==3.8.*" "ml_dtypes==0.5.*")
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 13))'; then
    oldest=("numpy==2.1.*" "scipy==1.15.*")  # the first NumPy with wheels for Python 3.13
  fi
  for versions in "${oldest[*]}" "--upgrade --upgrade-strategy eager numpy scipy"; do
    read -ra arguments <<<"$versions"
    "$venv/bin/pip" install --quiet --group test "$wheel" "${arguments[@]}"
    "$venv/bin/python" -c 'import sys, fastprml; print(sys.version); fastprml.show_config()'
    "$venv/bin/python" -m pytest --quiet -rf
  done
done
