#!/usr/bin/env bash
# The paper's experiment in one pipe: train a network, attack it in random subspaces, and draw the curves.
set -euo pipefail

advdim train -d mnist-mini --arch "${ARCH:-madry-cnn}" -o model.h5

advdim sample-subspaces --like model.h5 --dims log:8:784:16 \
  | advdim attack -m model.h5 -d mnist-mini -s - --norm inf --samples "${SAMPLES:-150}" \
  | advdim aggregate \
  | advdim plot -o curves.png
