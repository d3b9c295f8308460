#!/usr/bin/env bash
# The paper's Figures 1 to 13, and five experiments past it, written into the current folder.
#
#   [SIZE=quick|small|paper] reproduce.sh [mnist] [cifar] [imagenet] [norms] [robust] [families] [dense] [chosen]
#
# With no part named, all run. Every step is cached and resumes, so run it again after a stop.
#   quick  minutes, with a few samples; its mnist and robust parts need no download
#   small  many hours on 2 cores; the figures of docs/results.md
#   paper  the paper's training recipes and 10,000 samples; for GPUs
#
# MNIST, CIFAR_TRAIN, CIFAR_TEST and IMAGENET name the data as -d does; ADVDIM_DATA says where named sets are kept.
# ARCH is the network for MNIST.
# ADVDIM_MODELS, as in docs/benchmarks.md, supplies a trained ResNet9 and two published robust networks.
set -euo pipefail

# Sample counts and grids are for MNIST, CIFAR-10 and ImageNet: in the sweeps, for the paper's own attack, and past the paper.
case ${SIZE:=quick} in
  quick)
    sweep=(24 16 2) slow=(4 4 1) extra=(8 8 2) dims=(8:full:6 48:full:4 2352:full:3)
    recipe=(--epochs 1) MNIST=${MNIST:-mnist-mini} ;;
  small)
    sweep=(1000 120 24) slow=(200 50 8) extra=(300 60 8) dims=(8:full:16 48:full:7 2352:full:4) recipe=() ;;
  paper)
    sweep=(10000 10000 10000) slow=(10000 10000 1000) extra=(10000 10000 1000) dims=(8:full:32 8:full:32 1176:full:8)
    recipe=(--recipe paper) ;;
  *) echo "SIZE is quick, small or paper" >&2 && exit 2 ;;
esac
: "${ARCH:=madry-cnn}" "${MNIST:=mnist}" "${CIFAR_TRAIN:=cifar10}" "${CIFAR_TEST:=cifar10}" "${IMAGENET:=imagenet}"

# Each of these sets $subject, the model and data options of the attacks that follow.
use_mnist() {
  advdim train -d "$MNIST" --arch "$ARCH" "${recipe[@]}" -o mnist-model.h5
  subject=(-m mnist-model.h5 -d "$MNIST")
}
use_cifar() {
  if [[ -n ${ADVDIM_MODELS:-} && $SIZE != paper ]]; then
    subject=(-m "$ADVDIM_MODELS/nets.py:resnet9" --weights "$ADVDIM_MODELS/resnet9-cifar10.safetensors"
      --mean 0.4914,0.4822,0.4465 --std 0.247,0.243,0.261 -d "$CIFAR_TEST")
  else
    advdim train -d "$CIFAR_TRAIN" --arch resnet9 "${recipe[@]}" -o cifar-model.h5
    subject=(-m cifar-model.h5 -d "$CIFAR_TEST")
  fi
}
use_imagenet() {
  subject=(-m timm:resnet50.tv_in1k -d "$IMAGENET")
  if [[ $SIZE == paper ]]; then
    advdim train -d "$IMAGENET" --arch resnet50 "${recipe[@]}" -o imagenet-model.h5
    subject=(-m imagenet-model.h5 -d "$IMAGENET")
  fi
}

# measure NAME SAMPLES OPTION... writes attacks/NAME.h5, and its curves as NAME.h5.
measure() {
  mkdir -p attacks
  advdim attack "${subject[@]}" --samples "$2" "${@:3}" -o "attacks/$1.h5"
  advdim aggregate "attacks/$1.h5" -o "$1.h5"
}

mnist() {
  use_mnist
  for p in inf 2 1; do
    measure "mnist-l$p" "${sweep[0]}" --dims "log:${dims[0]}" --norm $p
  done
  advdim plot mnist-linf.h5 -o figure-05.png
  advdim plot mnist-l2.h5 -o figure-07.png
  advdim plot mnist-l1.h5 --kind rescalings -o figure-04.png

  advdim sample-subspaces --like mnist-model.h5 --family grassmannian --dims "log:${dims[0]}" -o grassmannian.h5
  measure mnist-grassmannian "${extra[0]}" -s grassmannian.h5 --norm 2
  advdim plot mnist-grassmannian.h5 -o figure-03.png

  # The paper's own attack, with a fresh subspace for each d: no nesting and no warm starts.
  advdim sample-subspaces --like mnist-model.h5 --independent --dims log:49:full:5 -o independent.h5
  measure mnist-paper-linf "${slow[0]}" -s independent.h5 --norm inf --eps log:0.05:0.8:9 --method paper-pgd
  measure mnist-paper-l2 "${slow[0]}" -s independent.h5 --norm 2 --eps log:0.6:6:9 --method paper-pgd
  measure mnist-paper-l1 "${slow[0]}" -s independent.h5 --norm 1 --eps log:3:300:9 --method paper-pgd
  measure mnist-argmax "${slow[0]}" -s independent.h5 --norm 1 --eps log:3:300:9 --method paper-pgd-argmax
  advdim plot mnist-paper-l{inf,2,1}.h5 -o independent.png
  advdim plot mnist-argmax.h5 -o figure-11.png
}

cifar() {
  use_cifar
  for p in inf 2 1; do
    measure "cifar-l$p" "${sweep[1]}" --dims "log:${dims[1]}" --norm $p
  done
  measure cifar-argmax "${slow[1]}" --dims log:48:full:4 --norm 1 --eps log:1:100:6 --method paper-pgd-argmax
  advdim plot cifar-linf.h5 -o figure-06.png
  advdim plot cifar-l2.h5 -o figure-08.png
  advdim plot cifar-l1.h5 --kind rescalings -o figure-09.png
  advdim plot cifar-argmax.h5 -o figure-12.png
}

imagenet() {
  use_imagenet
  for p in inf 2 1; do
    measure "imagenet-l$p" "${sweep[2]}" --dims "log:${dims[2]}" --norm $p
  done
  measure imagenet-argmax "${slow[2]}" --dims log:2352:full:3 --norm 1 --eps log:1:64:4 --method paper-pgd-argmax
  advdim plot imagenet-linf.h5 -o figure-01.png
  advdim plot imagenet-l2.h5 -o figure-02.png
  advdim plot imagenet-l1.h5 --kind rescalings -o figure-10.png
  advdim plot imagenet-argmax.h5 -o figure-13.png
}

# Is the exponent 1/q between the three norms that the paper tried?
norms() {
  use_mnist
  for p in 1 1.5 2 4 inf; do
    measure "norms-mnist-l$p" "${extra[0]}" --dims log:49:full:5 --norm $p
  done
  use_cifar
  for p in 1 1.5 2 4 inf; do
    measure "norms-cifar-l$p" "${extra[1]}" --dims log:192:full:3 --norm $p
  done
  advdim plot norms-{mnist,cifar}-l{1,1.5,2,4,inf}.h5 --kind exponents -o exponents.png
}

# Does the law hold for adversarially trained networks?
robust() {
  robust_sweeps() {
    for p in inf 2; do
      measure "$1-l$p" $((extra[0] / 2)) --dims log:49:full:9 --norm $p
    done
    names+=("$1")
  }
  names=()
  use_mnist
  robust_sweeps undefended
  advdim train -d "$MNIST" --arch "$ARCH" "${recipe[@]}" --adversarial --norm inf --eps 0.3 -o adversarial-model.h5
  subject=(-m adversarial-model.h5 -d "$MNIST")
  robust_sweeps adversarial
  if [[ -n ${ADVDIM_MODELS:-} ]]; then
    subject=(-m "$ADVDIM_MODELS/nets.py:strided_cnn" --weights "$ADVDIM_MODELS/wong-mnist.pth" -d "$MNIST")
    robust_sweeps wong
    subject=(-m "$ADVDIM_MODELS/nets.py:trades_cnn" --weights "$ADVDIM_MODELS/trades-mnist.pt" -d "$MNIST")
    robust_sweeps trades
  fi
  advdim plot "${names[@]/%/-linf.h5}" "${names[@]/%/-l2.h5}" --kind distances -o robust.png
}

# How much worse than random subspaces are chosen ones?
families() {
  use_cifar
  for family in basis dct pca patch; do
    data=()
    [[ $family == pca ]] && data=(-d "$CIFAR_TRAIN")
    advdim sample-subspaces --shape 3x32x32 --family $family "${data[@]}" --dims 48,192,768 -o "$family.h5"
    measure "cifar-$family" "${extra[1]}" -s "$family.h5" --norm 2
  done
  advdim plot cifar-{basis,dct,pca,patch}.h5 --kind distances -o families.png
}

# Dense subspaces at ImageNet size. The paper's argument covers them only at ℓ2.
dense() {
  use_imagenet
  for family in basis fast-dense; do
    advdim sample-subspaces --shape 3x224x224 --family $family --dims log:2352:full:4 -o "imagenet-$family.h5"
    for p in inf 2; do
      measure "$family-l$p" "${extra[2]}" -s "imagenet-$family.h5" --norm $p
    done
  done
  advdim plot {basis,fast-dense}-l{inf,2}.h5 --kind distances -o dense.png
}

# How many dimensions are required? It depends on who picks them.
chosen() {
  use_mnist
  grid=(--dims 8,16,32,64,128,256 --norm 2)
  advdim find-subspaces "${subject[@]}" "${grid[@]}" --split train -o pixels-for-all.h5
  advdim find-subspaces "${subject[@]}" "${grid[@]}" --per-sample --samples $((extra[0] / 2)) -o pixels-for-each.h5
  advdim find-subspaces "${subject[@]}" "${grid[@]}" --split train --family directions -o directions.h5
  measure random $((extra[0] / 2)) "${grid[@]}"
  for name in pixels-for-all pixels-for-each directions; do
    measure "in-$name" $((extra[0] / 2)) -s $name.h5 --norm 2
  done
  advdim plot random.h5 in-{pixels-for-all,pixels-for-each,directions}.h5 --kind distances -o chosen.png \
    --name 'random pixels' --name 'pixels chosen once' --name 'pixels chosen for each digit' --name 'directions chosen once'
}

parts=(mnist cifar imagenet norms robust families dense chosen)
for part in "${@:-${parts[@]}}"; do
  [[ " ${parts[*]} " == *" $part "* ]] || { echo "$part is not one of ${parts[*]}" >&2 && exit 2; }
  "$part"
done
