import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from advdim_cli.geometry.build import make_threat
from advdim_cli.geometry.norms import operators_for
from advdim_cli.models.devices import DeviceBox
from advdim_cli.subspaces.bases import Coordinates


def tensor(array):
    return torch.tensor(array, dtype=torch.float32)


def nearest(target, low, high, p, radius):
    """The Euclidean projection by SLSQP, on magnitudes so that the constraint is smooth."""
    sign = np.sign(target)
    room = np.where(sign > 0, high, -low)
    room, ball = (
        (room.clip(max=radius), [])
        if p == np.inf
        else (room, [{"type": "ineq", "fun": lambda a: radius**p - (np.abs(a) ** p).sum()}])
    )
    limits = [(0, each) for each in room]
    found = minimize(lambda a: ((a - np.abs(target)) ** 2).sum(), 0 * room, bounds=limits, constraints=ball, tol=1e-12)
    return sign * found.x


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([1, 2, np.inf]), st.floats(0.05, 3))
def test_projection_onto_ball_and_box_is_exact(seed, p, radius):
    random = np.random.default_rng(seed)
    clean, target = random.uniform(-0.3, 1.3, 12).clip(0, 1), random.normal(size=12)
    box = DeviceBox(torch.zeros(12), torch.ones(12), torch.ones(12))
    threat = make_threat(p, [Coordinates(np.arange(12))], 12, tensor(clean)[None], box)
    projected = threat.project(tensor(target)[None], tensor([[radius]]))[0]
    np.testing.assert_allclose(projected, nearest(target, -clean, 1 - clean, p, radius), atol=2e-4)


@pytest.mark.parametrize("p", [1, 1.5, 2, 4, np.inf])
def test_nearest_point_of_the_unit_ball(p):
    target = np.random.default_rng(0).normal(size=10)
    found = operators_for(p)[0].nearest_in_unit_ball(tensor(target)[None])[0]
    np.testing.assert_allclose(found, nearest(target, np.full(10, -9), np.full(10, 9), p, 1), atol=0.01)
