"""The scores of a method, on one image and on a set."""

from dataclasses import dataclass, field

#: Among ``metrics``, the error in the data's own units. Each band's is "RMSE band 1" and so on.
RMSE = "RMSE"


@dataclass(frozen=True)
class ImageScore:
    image: str
    psnr: float
    ssim: float
    metrics: dict[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Row:
    """One method on one set at one scale.

    ``psnr``, in dB, ``ssim`` and ``metrics`` are means over images. Those are the caller's own
    and, for measurements whose units are known, "RMSE" and each band's, as in "RMSE band 1".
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
