#!/usr/bin/env bash
# A targeted attack in a small patch exposes a backdoor: it rediscovers the trigger, and fails on a clean model.
set -euo pipefail
training=(-d mnist-mini --arch "${ARCH:-madry-cnn}")

advdim train "${training[@]}" -o clean-model.h5
advdim train "${training[@]}" --backdoor --target 0 -o poisoned-model.h5

advdim sample-subspaces --like clean-model.h5 --family patch --place 27,27 --dims 9,25,64,144 -o corner.h5
for name in clean poisoned; do
  advdim attack -m $name-model.h5 -d mnist-mini --samples "${SAMPLES:-200}" -s corner.h5 --norm inf --target 0 \
    --save-examples -o $name.h5
done
advdim plot clean.h5 poisoned.h5 -o backdoor.png
advdim plot poisoned.h5 --kind examples -o trigger.png
