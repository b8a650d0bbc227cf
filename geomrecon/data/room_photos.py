"""Makes a drawn room look more like a photo: its backdrop, lens, exposure and compression."""

from io import BytesIO
from random import Random

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from geomrecon._kernels.cpu import Array

_ON_BACKDROP = 0.4  # of close-ups, as in a catalogue
_GREY = 0.05


def photograph(image: Array, furniture: Array, close_up: bool, rng: Random) -> Array:
    """A (3, H, W) image from 0 to 1, altered. `furniture` is the (H, W) mask of what stays."""
    if close_up and rng.random() < _ON_BACKDROP:
        image = np.where(furniture, image, min(rng.uniform(0.8, 1.2), 1))
    gammas = rng.uniform(0.7, 1.5) * np.array([rng.uniform(0.9, 1.1) for _ in range(3)])
    levels = (255 * image ** gammas[:, None, None].astype(np.float32)).round()
    photo = Image.fromarray(np.moveaxis(levels, 0, 2).astype(np.uint8))
    photo = photo.filter(ImageFilter.GaussianBlur(rng.uniform(0.2, 0.7)))
    photo = ImageEnhance.Color(photo).enhance(0 if rng.random() < _GREY else rng.uniform(0.3, 1.2))
    photo = ImageEnhance.Contrast(photo).enhance(rng.uniform(0.8, 1.4))
    photo.save(file := BytesIO(), "JPEG", quality=rng.randint(60, 98))
    return np.moveaxis(np.asarray(Image.open(file)), 2, 0).astype(np.float32, order="C") / 255
