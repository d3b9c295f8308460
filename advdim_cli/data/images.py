"""From an image file to the array that a model is given."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.streams import Purpose, Stream


def open_image(path: str | Path) -> Image.Image:
    """Turned upright. A 16-bit grey image comes as floats from 0 to 255, so that it keeps its depth."""
    with blame(f"cannot read the image {path}"), Image.open(path) as opened:
        deep = opened.mode.startswith("I;16") or (opened.mode, opened.format) == ("I", "PPM")
        if not deep and (
            opened.mode in ("I", "F") or any(";16" in str(tile[3]) for tile in opened.tile if opened.format != "BMP")
        ):
            raise InputError(
                f"{path} has 32-bit or 16-bit colour pixels, which would lose depth; save the data as arrays"
            )
        image = ImageOps.exif_transpose(opened)
        return Image.fromarray(np.asarray(image, np.float32) / 257) if deep else image


def _on_a_ground(image: Image.Image) -> Image.Image:
    """What is transparent becomes white, as on paper, unless all the ink is white."""
    drawing = image.convert("RGBA")
    pixels = np.asarray(drawing)
    ground = "black" if (pixels[pixels[..., 3] > 0][:, :3] == 255).all() else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), drawing)


def read_image(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    """[C, H, W] from 0 to 255, resized and cropped exactly as torchvision's and timm's evaluation transforms do."""
    return _preprocessed(open_image(path), preprocessing, str(path))


def cropping_frame(preprocessing: Preprocessing) -> tuple[int, ...]:
    """See `Dataset.frame`. It is found by trial, as each library rounds in its own way; empty if there is none."""
    if not preprocessing.crop:
        return ()
    height, width = preprocessing.crop
    for margin in range(max(height, (preprocessing.resize or 0) - height + 1)):
        shape = (height + margin, width + margin)
        noise = Stream(0, Purpose.PROBE).integers(256, math.prod(shape)).reshape(shape).astype(np.uint8)
        seen = _preprocessed(Image.fromarray(noise), preprocessing, "a trial image")[0]
        for offset in {margin // 2, (margin + 1) // 2}:
            if np.array_equal(seen, noise[offset : offset + height, offset : offset + width]):
                return (*shape, offset, offset)
    return ()


def _preprocessed(image: Image.Image, preprocessing: Preprocessing, path: str) -> np.ndarray:
    if image.mode != "F":
        image = (_on_a_ground(image) if image.has_transparency_data else image).convert(
            "L" if preprocessing.grey else "RGB"
        )
    if preprocessing.keeps_crops and image.size[::-1] == preprocessing.crop:
        pass
    elif preprocessing.transform:
        image = preprocessing.transform(image)
    elif preprocessing.resize:
        width, height = (side * preprocessing.resize // min(image.size) for side in image.size)
        image = image.resize((width, height), Image.Resampling[preprocessing.interpolation.upper()])
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if image.mode == "F":
        pixels = pixels.clip(0, 255).repeat(1 if preprocessing.grey else 3, axis=0)
    if not preprocessing.crop:
        return pixels
    height, width = preprocessing.crop
    if height > image.height or width > image.width:
        raise InputError(f"{path} is smaller than the crop of {height}x{width}; give `resize`")
    top, left = round((image.height - height) / 2), round((image.width - width) / 2)
    return pixels[:, top : top + height, left : left + width]
