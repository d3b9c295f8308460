#!/usr/bin/env bash
# Shards on one machine with GNU parallel. Run it again after an interruption: finished shards are cached.
set -euo pipefail
advdim train -d mnist-mini --arch mlp -o mlp.h5

OMP_NUM_THREADS=1 parallel --halt now,fail=1 \
  advdim attack -q -m mlp.h5 -d mnist-mini --samples 100 --dims log:8:784:8 --norm 2 --shard {}/2 -o shard-{}.h5 ::: 0 1
advdim aggregate shard-*.h5 -o curves.h5
