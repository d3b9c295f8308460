"""The operators for each p, and the threat model that they need in a coordinate subspace."""

import math

from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.l0 import L0, SparseThreat
from advdim_cli.geometry.l1 import L1
from advdim_cli.geometry.linf import Linf
from advdim_cli.geometry.lp import Lp

_NORMS: dict[float, tuple[type[Lp], type[CoordinateThreat]]] = {
    0: (L0, SparseThreat),
    1: (L1, CoordinateThreat),
    math.inf: (Linf, CoordinateThreat),
}


def operators_for(p: float) -> tuple[Lp, type[CoordinateThreat]]:
    norm, threat = _NORMS.get(p, (Lp, CoordinateThreat))
    return norm(p), threat
