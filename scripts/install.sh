#!/bin/sh
# Installs this checkout into .venv, with any extras given, such as "[dev]".
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || python3 -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".${1:-}"
