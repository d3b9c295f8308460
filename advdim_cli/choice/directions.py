"""Dense directions that serve many samples: the leading singular vectors of their smallest perturbations."""

import numpy as np
import torch

from advdim_cli.choice.trials import Trials
from advdim_cli.errors import InputError
from advdim_cli.geometry.lp import EUCLIDEAN
from advdim_cli.subspaces.matrix import principal_components


def unit_perturbations(trials: Trials) -> np.ndarray:
    """[S, n], in units of the box's scale; 0 for a sample without an example."""
    whole = torch.arange(trials.clean.shape[1], device=trials.clean.device)[None]
    return EUCLIDEAN.unit(trials.distances(whole)[1][0]).cpu().numpy()


def leading_directions(perturbations: np.ndarray, scale: np.ndarray, count: int) -> np.ndarray:
    """[n, count], orthonormal in the inputs' own units."""
    if not perturbations.any() or (basis := principal_components(perturbations, centred=False)).shape[1] < count:
        rank = basis.shape[1] if perturbations.any() else 0
        raise InputError(
            f"the examples of {len(perturbations)} samples span only {rank} directions; give smaller `dims` or more "
            "`samples`"
        )
    return np.linalg.qr(basis[:, :count].astype(float) * scale[:, None]).Q.astype(np.float32)
