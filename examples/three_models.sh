#!/usr/bin/env bash
# Three models in one figure and one LaTeX table.
set -euo pipefail

train=(advdim train -d mnist-mini --arch mlp --epochs "${EPOCHS:-10}")
"${train[@]}" -o plain.h5
"${train[@]}" --noise 0.5 -o noisy.h5
"${train[@]}" --adversarial --norm inf --eps 0.1 --steps 3 -o adversarial.h5
for model in plain noisy adversarial; do
  advdim attack -m $model.h5 -d mnist-mini --samples "${SAMPLES:-500}" --dims 25%,full --norm inf -o $model-attack.h5
done

attacks=({plain,noisy,adversarial}-attack.h5)
advdim plot "${attacks[@]}" -o models.png
advdim compare "${attacks[@]}" --name Plain --name 'Gaussian noise' --name 'Adversarial training' --eps 0.05,0.1 \
  --format latex > models.tex
