#!/usr/bin/env bash
# Several attackers on the same samples and subspaces. Usage: attackers.sh MODEL, a model file for mnist-mini.
set -euo pipefail
subject=(-m "$1" -d mnist-mini --samples "${SAMPLES:-100}" --dims 25%,full)

advdim attack "${subject[@]}" --norm inf -o min-norm.h5
advdim attack "${subject[@]}" --norm inf --eps 0.1,0.3 --method fgsm -o fgsm.h5
advdim attack "${subject[@]}" --norm inf --eps 0.1,0.3 --method square --queries 1000 -o square.h5
advdim aggregate --worst-case min-norm.h5 fgsm.h5 square.h5 -o worst-case.h5
advdim inspect worst-case.h5

# Reaching a class of someone else's choice costs more than reaching any.
advdim attack "${subject[@]}" --norm inf --target random -o targeted.h5
advdim plot min-norm.h5 targeted.h5 --kind distances -o targeted.png

# The dimensions that an attacker needs when free to choose them, and when they are drawn at random.
advdim attack "${subject[@]}" --norm 0 -o fewest.h5
advdim predict fewest.h5 --dims full --success 50%
advdim predict min-norm.h5 --eps 0.3 --success 50%
