"""The operators for each p, and the threat model that they need in a coordinate subspace."""

import math

from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.discrete import DiscreteThreat
from advdim_cli.geometry.l0 import L0, SparseDiscreteThreat, SparseThreat
from advdim_cli.geometry.l1 import L1
from advdim_cli.geometry.linf import Linf
from advdim_cli.geometry.lp import Lp

Threats = tuple[type[CoordinateThreat], type[DiscreteThreat]]
"""For real values, and for values in steps."""
_PLAIN: Threats = CoordinateThreat, DiscreteThreat
_NORMS: dict[float, tuple[type[Lp], Threats]] = {
    0: (L0, (SparseThreat, SparseDiscreteThreat)),
    1: (L1, _PLAIN),
    math.inf: (Linf, _PLAIN),
}


def operators_for(p: float) -> tuple[Lp, type[CoordinateThreat], type[DiscreteThreat]]:
    norm, threats = _NORMS.get(p, (Lp, _PLAIN))
    return norm(p), *threats
