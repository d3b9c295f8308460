"""Simulates a machine in one of three states, seen by 24 sensors in their own units for 16 time steps."""

from pathlib import Path

import numpy as np

GROUPS = {"temperature": (70, 2), "pressure": (1e5, 500), "vibration": (0, 0.01), "current": (12, 0.3)}

random = np.random.default_rng(0)
level, noise = np.repeat(list(GROUPS.values()), 6, axis=0).T[..., None]
state = random.integers(3, size=2300)
readings = level + noise * (0.25 * random.normal(size=(3, 24, 16))[state] + random.normal(size=(2300, 24, 16)))
np.savez("sensors.npz", x_train=readings[300:], y_train=state[300:], x_test=readings[:300], y_test=state[:300])

rows = zip(
    np.repeat(list(GROUPS), 6), *(each[:, 0] for each in (level - 10 * noise, level + 10 * noise, noise)), strict=True
)
Path("sensors.csv").write_text("name,low,high,scale\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
