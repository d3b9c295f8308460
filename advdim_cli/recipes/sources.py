"""Subspaces that the user brings: masks, channel lists, matrices and principal components."""

import math
from pathlib import Path

import numpy as np

from advdim_cli.errors import InputError, blame
from advdim_cli.recipes.families import MAX_MATRIX_VALUES
from advdim_cli.recipes.grids import format_shape, parse_range
from advdim_cli.reporting import log

_RANK_TOLERANCE = 1e-5
"""A column counts as dependent if less than this share of it is new; float32 rounding stays below."""


def load_array(path: str) -> np.ndarray:
    with blame(f"cannot read {path} as a .npy array of numbers"):
        array = np.load(path, allow_pickle=False)
        if not np.isfinite(array).all():
            raise InputError(f"{path} holds NaN or infinite values")
    return array


def read_mask(path: str, shape: tuple[int, ...]) -> np.ndarray:
    """[1, n] or [samples, n], as 0 or 1."""
    array = load_array(path) if Path(path).suffix.lower() == ".npy" else _read_mask_image(path)
    values = np.unique(array)
    if len(values) > 2 or (len(values) == 2 and 0 not in values):
        raise InputError(f"{path} is not a mask: it must hold 0 where the attacker cannot reach, and one other value")
    masks = _spread_over(array != 0, shape, path).reshape(-1, math.prod(shape))
    if not masks.any():
        raise InputError(f"{path} is empty: it leaves the attacker no coordinate")
    return masks.astype(np.uint8)


def _read_mask_image(path: str) -> np.ndarray:
    from PIL import Image, ImageOps

    with blame(f"cannot read {path} as a .npy array or an image"), Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
        deep = image.mode[0] in "IF"  # convert() would clip these at 255.
        pixels = np.asarray(image if deep else image.convert("RGBA"))
    # Painted masks have soft edges and compression noise, so they are cut at half of their brightest value.
    if deep:
        return pixels > pixels.max() / 2
    brightness = pixels[..., :3].max(axis=-1) * (pixels[..., 3] / 255)
    if brightness.max() < 128 and not pixels[..., 3].all():  # Dark ink on a transparent ground.
        brightness = pixels[..., 3]
    return brightness > brightness.max() / 2


def _spread_over(mask: np.ndarray, shape: tuple[int, ...], path: str) -> np.ndarray:
    """Bring one mask, or a stack of them, to [masks, *shape]."""
    for stack in (mask[None], mask):
        each = stack.shape[1:]
        if each in (shape, (math.prod(shape),)):
            return stack
        if len(shape) == 3 and each == (*shape[1:], shape[0]):
            return np.moveaxis(stack, -1, 1)
        readings = {(1, *each)} if each == shape[1:] else set()
        if each == shape[:1]:
            readings.add((*each, *[1] * (len(shape) - 1)))
        if len(each) == len(shape) and all(side in (1, full) for side, full in zip(each, shape, strict=True)):
            readings.add(each)
        if len(readings) > 1:
            raise InputError(f"{path} fits either axis of {format_shape(shape)}; save it with that whole shape")
        if readings and each:
            return np.broadcast_to(stack.reshape(-1, *readings.pop()), (len(stack), *shape))
    raise InputError(f"{path} has the shape {format_shape(mask.shape)}, which is no mask of {format_shape(shape)}")


def channel_mask(listed: str, shape: tuple[int, ...], axis: str | None) -> np.ndarray:
    """The mask [1, n] of some indices and ranges along the first or the last axis."""
    ranges = [parse_range(part, shape[-1 if axis == "last" else 0], "--channels") for part in listed.split(",")]
    fits_last = max(each.stop for each in ranges) <= shape[-1]
    if not axis and fits_last and len(shape) > 1 and 1 < shape[-1] < shape[0] and (len(shape) == 2 or shape[-1] <= 4):
        raise InputError(
            f"the channels of {format_shape(shape)} may be its last axis; give --channel-axis first or last"
        )
    mask = np.zeros(shape, np.uint8)
    channels = np.moveaxis(mask, -1 if axis == "last" else 0, 0)
    for chosen in ranges:
        channels[chosen.start : chosen.stop] = 1
    return mask.reshape(1, -1)


def read_matrix(path: str, ambient_dim: int) -> np.ndarray:
    """An orthonormal [n, rank] matrix whose leading columns span what the file's leading columns do."""
    matrix = load_array(path)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != ambient_dim or matrix.dtype.kind == "c":
        raise InputError(
            f"{path} has the shape {format_shape(matrix.shape)}; it must be a real {ambient_dim}xD matrix with one "
            "direction in each column"
        )
    if matrix.size > MAX_MATRIX_VALUES:
        raise InputError(f"{path} has more than the limit of {MAX_MATRIX_VALUES} values")
    basis, dropped = _orthonormalise(matrix.astype(np.float64))
    if not basis.shape[1]:
        raise InputError(f"{path} is all zeros")
    if dropped:
        log.warning(
            "%s has rank %d, not %d: columns that depend on earlier ones were dropped (the first is column %d)",
            path, basis.shape[1], matrix.shape[1], dropped[0],
        )  # fmt: skip
    return basis.astype(np.float32)


def _orthonormalise(matrix: np.ndarray, block: int = 64) -> tuple[np.ndarray, list[int]]:
    """Gram–Schmidt, done twice for accuracy. QR would give a dependent column a direction outside the span."""
    basis = np.zeros((min(matrix.shape), len(matrix)))
    rank, dropped = 0, []
    for start in range(0, matrix.shape[1], block):
        columns, rank_before = matrix[:, start : start + block].T, rank
        for offset, residual in enumerate(_without(columns, basis[:rank])):
            residual = _without(residual, basis[rank_before:rank])
            if (length := np.linalg.norm(residual)) > _RANK_TOLERANCE * np.linalg.norm(columns[offset]):
                basis[rank] = residual / length
                rank += 1
            else:
                dropped.append(start + offset)
    return basis[:rank].T, dropped


def _without(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    for _ in range(2):
        vectors = vectors - (vectors @ basis.T) @ basis
    return vectors


def principal_components(inputs: np.ndarray) -> np.ndarray:
    """[n, rank]: the directions in which inputs [N, n] vary, by falling variance."""
    centred = inputs - inputs.mean(axis=0, dtype=np.float64)
    wide = centred.shape[1] > len(centred)
    variances, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    vectors = vectors[:, variances > _RANK_TOLERANCE**2 * variances[-1]][:, ::-1]
    if not vectors.size:
        raise InputError("pca needs data that varies, and these samples are all alike")
    vectors = centred.T @ vectors if wide else vectors
    # An eigenvector's sign is arbitrary; fixing it makes the file the same on every machine.
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    return (vectors * signs / np.linalg.norm(vectors, axis=0)).astype(np.float32)
