#!/usr/bin/env bash
# One attack on your own checkpoint. All that you write is the function that builds the network.
set -euo pipefail
here=$(dirname "$0")
python "$here/own_network.py" # Stands for your own training: it saves ckpt.pt and test.npz.

subject=(-m "$here/own_network.py:build" --weights ckpt.pt --mean .13 --std .31 -d test.npz)
advdim attack "${subject[@]}" --dims 10%,full --norm inf --eps 8/255,32/255 --save-examples -o one.h5
advdim verify one.h5 "${subject[@]}"
advdim inspect one.h5
advdim plot one.h5 --kind examples -o examples.png
