"""The classic protocol, with its faults, for people whose results depend on them."""

import numpy as np
from PIL import Image

from srdata.pixels.levels import Array
from srdata.recipes.planes import Planes, hr_sizes
from srdata.recipes.recipe import Recipe

NOT_COMPARABLE = "Scores on classic-protocol data are inflated and not comparable with the papers."

_BICUBIC = Image.Resampling.BICUBIC


def make_classic_planes(rgb: Array, recipe: Recipe) -> list[Planes]:
    """Return float32 planes of an 8-bit RGB picture: one for each factor and rotation."""
    image = Image.fromarray(rgb)
    planes = []
    for scale, place, _, _ in hr_sizes(image.height, image.width, recipe):
        factor = recipe.factors[place]
        shrunk = image.resize((int(image.width * factor), int(image.height * factor)), _BICUBIC)
        for degrees in recipe.rotations:
            turned = shrunk.rotate(degrees, expand=True)
            small = (turned.width // scale, turned.height // scale)
            hr = turned.resize((small[0] * scale, small[1] * scale), _BICUBIC)
            lr = hr.resize(small, _BICUBIC)
            if recipe.upsampled:
                lr = lr.resize(hr.size, _BICUBIC)
            planes.append(Planes(scale, place, _luma(lr), _luma(hr)))
    return planes


def _luma(image: Image.Image) -> Array:
    # 64.738 is the scripts' typo for 65.738. The order of the float32 sums matters to the last bit.
    red, green, blue = (np.asarray(band, np.float32) for band in image.split())
    luma: Array = 16.0 + (64.738 * red + 129.057 * green + 25.064 * blue) / 256.0
    return luma[None]
