#!/usr/bin/env bash
# Two defences against an attacker who reaches a quarter of the pixels, each with its certificate.
set -euo pipefail
training=(-d mnist-mini --arch "${ARCH:-madry-cnn}" --epochs "${EPOCHS:-8}" --dims 25%)
tested=(-d mnist-mini --samples "${SAMPLES:-50}" --dims 10%,25%)

# Adversarial training. The truth lies between the attack and the certificate.
advdim train "${training[@]}" --adversarial --norm inf --eps 0.3 -o robust.h5
advdim attack -m robust.h5 "${tested[@]}" --norm inf -o attack.h5
advdim certify -m robust.h5 "${tested[@]}" --norm inf --method crown -o certificate.h5
advdim aggregate attack.h5 certificate.h5 -o bracket.h5
advdim plot bracket.h5 -o bracket.png

# Randomised smoothing, which takes its noise level from the model file.
advdim train "${training[@]}" --noise 0.5 -o noisy.h5
advdim certify -m noisy.h5 "${tested[@]}" --norm 2 --method smoothing -o smoothed.h5
advdim plot smoothed.h5 -o smoothed.png
