#!/bin/sh
# Installs advdim into .venv and runs the whole pipeline on mnist-mini, into quickstart/.
set -eu
root=$(cd "$(dirname "$0")" && pwd)
"$root/scripts/install.sh"
mkdir -p "$root/quickstart"
cd "$root/quickstart"
PATH="$root/.venv/bin:$PATH" bash "$root/examples/pipeline.sh"
echo "The figure is quickstart/curves.png. To use advdim yourself, run: . .venv/bin/activate"
