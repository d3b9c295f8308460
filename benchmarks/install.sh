#!/bin/sh
# Installs advdim and the peers into .venv-benchmarks. The peers are never dependencies of advdim.
set -eu
cd "$(dirname "$0")/.."
"python$(cat .python-version)" -m venv .venv-benchmarks
# auto_LiRPA needs torch.jit.script, which torch 2.16 lacks.
.venv-benchmarks/bin/pip install -e ".[timm]" torch==2.14.1 foolbox==3.3.4 adversarial-robustness-toolbox==1.20.1 scikit-learn pandas appdirs graphviz ninja requests pyyaml tqdm
# torchattacks pins an old requests, and adversarial-library needs visdom, which does not build.
.venv-benchmarks/bin/pip install --no-deps torchattacks==3.5.1 adv-lib==0.2.8
# auto_LiRPA pins an old torch, so it comes without its requirements. AUTO_LIRPA may name a wheel of 0.7.1.
.venv-benchmarks/bin/pip install --no-deps --ignore-requires-python "${AUTO_LIRPA:-git+https://github.com/Verified-Intelligence/auto_LiRPA}"
