"""From an image file to the array that a model is given."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.errors import InputError, blame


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
    image = open_image(path)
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
