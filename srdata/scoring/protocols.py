"""The two ways in which papers score, and all that differs between them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from srdata.base.validation import one_of, whole_number
from srdata.errors import SRDataError
from srdata.formats.options import COLORS
from srdata.pixels.color import rgb_to_y
from srdata.pixels.levels import Array
from srdata.scoring.pair import Pair

PROTOCOLS = ("srcnn", "basicsr")

POINTER = (
    "Papers since EDSR score RGB methods on unrounded Y, which reads a little higher. "
    "To compare with them, give --protocol basicsr."
)


@dataclass(frozen=True)
class Protocol:
    """``srcnn`` rounds Y to 8 bits. ``basicsr`` rounds RGB, and takes grey as three channels.

    Neither rounds deep data. Without a ``color``, that of each pair is scored.
    """

    name: str = "srcnn"
    color: str | None = None
    shave: int | None = None
    chosen: bool = False  #: By the caller, who then needs no pointer to the other.

    def __post_init__(self) -> None:
        one_of("--protocol", self.name, PROTOCOLS)
        if self.color is not None:
            one_of("--color", self.color, COLORS)
        if self.shave is not None:
            whole_number("--shave", self.shave, 0)

    def color_of(self, pair: Pair) -> str:
        """Y, unless it would mix bands or ranges that are meant to be kept apart."""
        if self.color == "bands" and pair.hr.color != "bands":
            raise SRDataError(
                f"{pair.name} is stored as Y alone, so it has no bands to score. Prepare the file "
                "with --color bands, or evaluate on the folder of images."
            )
        if self.color:
            return self.color
        if pair.hr.color == "bands":
            return "bands"
        return "rgb" if pair.units and len(pair.units.limits) > 1 else "y"

    def output_color(self, pair: Pair) -> str:
        """Return the colour model in which a method's output is taken."""
        color = self.color_of(pair)
        return "rgb" if self.name == "basicsr" and color == "y" else color

    def posed(self, pair: Pair) -> Pair:
        """Return the pair from which methods take their inputs."""
        return pair.as_rgb() if self.name == "basicsr" and self.color_of(pair) != "bands" else pair

    def scored(self, planes: Array, pair: Pair) -> Array:
        """Return what is compared, from 0 to 255, of an output or the truth."""
        color = self.color_of(pair)
        if (self.name, color) == ("basicsr", "y"):
            rgb = np.moveaxis(pair.recoloured(planes, "rgb"), 0, 2)
            return rgb_to_y(rgb.astype(np.float32), data_range=255)[None]
        return pair.recoloured(planes, color)

    def values_in_words(self, pair: Pair) -> str:
        color = self.color_of(pair)
        what = {"y": "Y (BT.601)", "rgb": "RGB", "bands": "all bands"}[color]
        if pair.deep:
            return f"{'the values' if pair.grey else what}, unrounded"
        if (self.name, color) == ("basicsr", "y"):
            return f"{what} of 8-bit RGB, unrounded"
        return f"{what}, rounded to 8 bits"

    def border(self, scale: int) -> int:
        usual = 0 if scale == 1 else scale  # Papers on denoising leave out no border.
        return usual if self.shave is None else self.shave

    def in_words(self, scales: Collection[int], values: str) -> str:
        if self.shave is not None:
            border = f"less {self.shave} pixels on each side"
        elif set(scales) == {1}:
            border = "with no border left out"
        else:
            border = "less as many pixels as the scale on each side"
            if 1 in scales:
                border += " (none at x1)"
        return (
            f"PSNR (dB) / SSIM on {values}, {border}, averaged over images. "
            f"SSIM: 11x11 Gaussian window, sigma 1.5. Protocol: {self.name}."
        )
