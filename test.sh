#!/bin/sh
# Installs advdim with its development tools into .venv and runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")"
scripts/install.sh "[dev]"
# The tests' models are small, so two processes with a thread each are faster than one with two.
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest -n 2 --dist worksteal "$@"
