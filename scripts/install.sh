#!/bin/sh
# Installs this checkout into .venv, with any extras given, such as "[dev]".
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || "python$(cat .python-version)" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".${1:-}"
# pip compiles nothing in an editable install, and each command would start later where Python may not write bytecode.
.venv/bin/python -m compileall -q advdim_cli
