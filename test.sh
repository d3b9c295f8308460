#!/bin/sh
# Installs advdim with its development tools into .venv and runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")"
scripts/install.sh "[dev]"
exec .venv/bin/python -m pytest "$@"
