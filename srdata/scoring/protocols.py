"""The two ways in which papers score, and all that differs between them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from srdata.base.options import one_of, whole_number
from srdata.images.measuring import COLORS
from srdata.pixels.color import rgb_to_y
from srdata.pixels.levels import Array, to_depth
from srdata.scoring.case import Case, recolour

PROTOCOLS = ("srcnn", "basicsr")

POINTER = (
    "Papers since EDSR score RGB methods on unrounded Y, which reads a little higher. "
    "To compare with them, give --protocol basicsr."
)


@dataclass(frozen=True)
class Protocol:
    """``srcnn`` rounds Y to 8 bits. ``basicsr`` rounds RGB, and takes grey as three channels."""

    name: str = "srcnn"
    color: str = "y"
    shave: int | None = None
    chosen: bool = False  #: By the caller, who then needs no pointer to the other.

    def __post_init__(self) -> None:
        one_of("--protocol", self.name, PROTOCOLS)
        one_of("--color", self.color, COLORS)
        if self.shave is not None:
            whole_number("--shave", self.shave, 0)

    @property
    def output_color(self) -> str:
        """The colour model in which a method's output is rounded."""
        return "rgb" if self.name == "basicsr" else self.color

    def posed(self, case: Case) -> Case:
        """Return the case from which methods take their inputs."""
        if self.name != "basicsr":
            return case
        pair = case.pair("rgb", case.only_upsampled, "uint8")
        lr, hr = (to_depth(plane, 255, np.uint8) for plane in pair)
        return replace(case, grey=False, picture=None, stored=(lr, hr), plain=False)

    def scored(self, planes: Array, case: Case) -> Array:
        """Return what is compared, from 0 to 255, of an 8-bit output or truth."""
        if (self.name, self.color) == ("basicsr", "y"):
            rgb = np.moveaxis(recolour(planes, "rgb", case.grey), 0, 2)
            return rgb_to_y(rgb.astype(np.float32), data_range=255)[None]
        return recolour(planes, self.color, case.grey)

    def border(self, scale: int) -> int:
        usual = 0 if scale == 1 else scale  # Papers on denoising leave out no border.
        return usual if self.shave is None else self.shave

    def in_words(self, scales: Collection[int]) -> str:
        if self.shave is not None:
            border = f"less {self.shave} pixels on each side"
        elif set(scales) == {1}:
            border = "with no border left out"
        else:
            border = "less as many pixels as the scale on each side"
            border += " (none at x1)" * (1 in scales)
        values = "Y (BT.601), rounded to 8 bits" if self.color == "y" else "RGB, rounded to 8 bits"
        if (self.name, self.color) == ("basicsr", "y"):
            values = "Y (BT.601) of 8-bit RGB, unrounded"
        return (
            f"PSNR (dB) / SSIM on {values}, {border}, averaged over images. "
            f"SSIM: 11x11 Gaussian window, sigma 1.5. Protocol: {self.name}."
        )
