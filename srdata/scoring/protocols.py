"""The way in which a table is scored: its protocol, its colour and its border."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from srdata.base.validation import one_of, whole_number
from srdata.errors import SRDataError
from srdata.formats.options import COLORS
from srdata.pixels.levels import Array
from srdata.pixels.metrics import PROTOCOLS, Rules, unrounded_y
from srdata.scoring.pair import Pair
from srdata.scoring.testset import TestSet


@dataclass(frozen=True)
class Protocol:
    """What the caller asked for. No protocol rounds deep data.

    Without a ``name``, ``for_methods`` chooses one. Without a ``color``, each pair's is scored.
    """

    name: str | None = None
    color: str | None = None
    shave: int | None = None
    grey_methods: bool = False  #: Every method has one channel.
    clips: bool = False  #: Papers on video use ``basicsr`` with no border, and average by clip.

    def __post_init__(self) -> None:
        if self.name is not None:
            one_of("--protocol", self.name, PROTOCOLS)
        if self.color is not None:
            one_of("--color", self.color, COLORS)
        if self.shave is not None:
            whole_number("--shave", self.shave, 0)

    @property
    def rules(self) -> Rules:
        return PROTOCOLS[self.name or "srcnn"]

    def for_methods(self, are_rgb: Sequence[bool], sets: Sequence[TestSet]) -> "Protocol":
        """Papers on RGB methods, video and fractions use ``basicsr``, which is for 8-bit RGB."""
        name = self.name or "srcnn"
        if self.name is None and (self.clips or any(are_rgb) or any(s.scale % 1 for s in sets)):
            name = "basicsr" if all(map(_has_a_photograph, sets)) else name
        return replace(self, name=name, grey_methods=bool(are_rgb) and not any(are_rgb))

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
        if pair.denoising and pair.hr.color == "rgb":  # Y would average the channels' noise away.
            return "rgb"
        return "rgb" if pair.units and len(pair.units.limits) > 1 else "y"

    def task(self, pair: Pair) -> Pair:
        """Return the pair that is scored. Grey denoisers get the grey task of a colour file."""
        is_colour_noise = pair.denoising and pair.hr.color == "rgb"
        wants_grey = self.grey_methods and not (self.color or self.rules.rgb_first)
        return pair.as_grey() if is_colour_noise and wants_grey else pair

    def output_color(self, pair: Pair) -> str:
        """Return the colour model in which a method's output is taken."""
        color = self.color_of(pair)
        return "rgb" if self.rules.rgb_first and color == "y" else color

    def posed(self, pair: Pair) -> Pair:
        """Return the pair from which methods take their inputs."""
        if not self.rules.rgb_first or self.color_of(pair) == "bands":
            return pair
        return pair.as_frame() if self.clips else pair.as_rgb()

    def scored(self, planes: Array, pair: Pair) -> Array:
        """Return what is compared, from 0 to 255, of an output or the truth."""
        color = self.color_of(pair)
        if self.rules.rgb_first and color == "y":
            return unrounded_y(pair.recoloured(planes, "rgb"))
        return pair.recoloured(planes, color)

    def values_in_words(self, pair: Pair) -> str:
        color = self.color_of(pair)
        what = {"y": "Y (BT.601)", "rgb": "RGB", "bands": "all bands"}[color]
        if pair.deep:
            return f"{'the values' if pair.grey else what}, unrounded"
        if self.rules.rgb_first and color == "y":
            return f"{what} of 8-bit RGB, unrounded{' for PSNR' if self.rules.clipped_ssim else ''}"
        if pair.denoising and pair.grey and color == "y":
            what = "grey"
        return f"{what}, rounded to 8 bits"

    def border(self, scale: float) -> int:
        if self.shave is not None:
            return self.shave
        return 0 if self.clips else self.rules.border(scale)

    def in_words(self, scales: Collection[float], values: str) -> str:
        if self.shave is not None:
            border = f"less {self.shave} pixels on each side"
        elif not any(map(self.border, scales)):
            border = "with no border left out"
        else:
            border = "less as many pixels as the scale on each side"
            if any(scale % 1 for scale in scales):
                border += ", rounded up"
            if 1 in scales:
                border += " (none at x1)"
        over = "each clip's frames and then over clips" if self.clips else "images"
        clipped = ", structure clipped at zero" if self.rules.clipped_ssim else ""
        return (
            f"PSNR (dB) / SSIM on {values}, {border}, averaged over {over}. "
            f"SSIM: 11x11 Gaussian window, sigma 1.5{clipped}. Protocol: {self.name}."
        )


def _has_a_photograph(test_set: TestSet) -> bool:
    """With an option for measurements, all its images are alike, so the first one tells."""
    entries = test_set.entries[: 1 if test_set.decoder.options.measuring else None]
    images = (entry.load().hr for entry in entries)
    return not entries or any(not image.measured and image.color != "y" for image in images)
