"""The scores of a method, on one image and on a set."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ImageScore:
    image: str
    psnr: float
    ssim: float
    metrics: dict[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Row:
    """One method on one set at one scale.

    ``psnr``, in dB, ``ssim`` and any of the caller's own ``metrics`` are means over images.
    """

    dataset: str
    scale: int
    method: str
    psnr: float
    ssim: float
    per_image: list[ImageScore] = field(repr=False)
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def images(self) -> int:
        return len(self.per_image)


def baseline_name(scale: int) -> str:
    """Name the row that shows what a method has to beat."""
    return "input" if scale == 1 else "bicubic"
