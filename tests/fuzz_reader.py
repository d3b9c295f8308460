"""fuzz_reader.py FILE COUNT: read seeded, damaged copies of an advdim file."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.reading import read
from advdim_cli.store.schema import Record


def damage(data, random):
    data, at = bytearray(data), int(random.integers(len(data) if random.random() < 0.5 else min(len(data), 8000)))
    match random.integers(4):
        case 0:
            del data[at:]
        case 1:
            data[at] ^= 1 << int(random.integers(8))
        case 2:
            data[at : at + 64] = bytes(len(data[at : at + 64]))
        case 3:
            data[at : at + 8] = random.bytes(len(data[at : at + 8]))
    return data


def values(path):
    """A hash of all but plain text, which has no checksum."""
    held = vars(read(path, Record).in_memory())
    return digest({key: value for key, value in held.items() if key != "provenance" and not isinstance(value, str)})


def main(path, count):
    original, expected, refused = Path(path).read_bytes(), values(path), 0
    for seed in range(int(count)):
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(damage(original, np.random.default_rng(seed)))
            copy.flush()
            try:
                assert values(copy.name) == expected, f"seed {seed} changed a value"
            except InputError:
                refused += 1
    assert refused > int(count) / 4


if __name__ == "__main__":
    main(*sys.argv[1:])
