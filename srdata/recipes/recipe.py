"""The recipe: all that decides a dataset's pixels and geometry."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any

from srdata.base.options import one_of, real_number, whole_number
from srdata.base.wording import few
from srdata.degradations.per_source import SPAN_LIMITS, Span
from srdata.errors import OptionError
from srdata.pixels.grid import Grid
from srdata.pixels.levels import WHITE

COLORS = ("y", "rgb")


@dataclass(frozen=True)
class Recipe:
    """A build, as a file records it. docs/format.md describes each field."""

    preset: str
    scales: tuple[int, ...]
    color: str
    upsampled: bool
    patch_size: int
    stride: int
    eval: bool = False
    dtype: str = "uint8"
    label_border: int = 0
    factors: tuple[float, ...] = (1.0,)
    rotations: tuple[int, ...] = (0,)
    flip: bool = False
    blur: Span | None = None
    noise: Span | None = None
    jpeg: Span | None = None
    seed: int = 0
    min_std: float = 0.0
    white_level: float | None = None
    paired: bool = False
    compat: bool = False

    def __post_init__(self) -> None:
        for name, values in (
            ("--scale", self.scales),
            ("--aug-factors", self.factors),
            ("--aug-rotations", self.rotations),
        ):
            if not values or len(set(values)) < len(values):
                raise OptionError(f"{name} needs one or more different values, not {list(values)}.")
        for scale in self.scales:
            whole_number("--scale", scale, 2, 10_000)
        for factor in self.factors:
            real_number("Each of --aug-factors", factor, 0.01, 1)
        if any(type(turn) is not int or turn not in (0, 90, 180, 270) for turn in self.rotations):
            raise OptionError(
                f"--aug-rotations takes 0, 90, 180 and 270, not {few(self.rotations)}."
            )
        one_of("--color", self.color, COLORS)
        one_of("--dtype", self.dtype, WHITE)
        whole_number("--patch-size", self.patch_size, 1, 100_000)
        whole_number("--stride", self.stride, 1, 10**9)
        whole_number("--label-border", self.label_border, 0)
        whole_number("--seed", self.seed, 0)
        real_number("--min-std", self.min_std, 0, 255)
        for name, limits in SPAN_LIMITS.items():
            if (span := getattr(self, name)) is not None:
                low, high = (real_number(f"--{name}", value, *limits) for value in span)
                if low > high:
                    raise OptionError(f"--{name} takes LOW:HIGH in that order, not {low}:{high}.")
        if len(self.scales) > 1 and not self.upsampled:
            raise OptionError("Several scales share one patch shape only with --preset vdsr.")
        if self.grid.label < 1:
            raise OptionError(
                f"--label-border {self.label_border} leaves nothing of a label of "
                f"{self.patch_size * self.grid.ratio} pixels. Lower it or raise --patch-size."
            )

    @property
    def channels(self) -> int:
        return 3 if self.color == "rgb" else 1

    @property
    def grid(self) -> Grid:
        ratio = 1 if self.upsampled else self.scales[0]
        return Grid(self.patch_size, self.stride, ratio, self.label_border)

    @property
    def orientations(self) -> tuple[int, ...]:
        """The ways in which each cell is served, numbered as ``grid.orient`` takes them."""
        if self.compat:  # The classic protocol turns whole images before it cuts them.
            return (0,)
        turns = tuple(degrees // 90 for degrees in self.rotations)
        return turns + tuple(turn + 4 for turn in turns) if self.flip else turns

    @property
    def spans(self) -> dict[str, Span]:
        """The degradations in use."""
        return {name: span for name in SPAN_LIMITS if (span := getattr(self, name))}

    @property
    def degraded(self) -> bool:
        return bool(self.spans)

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(asdict(self))))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Recipe":
        frozen: dict[str, Any] = {k: tuple(v) for k, v in values.items() if isinstance(v, list)}
        return cls(**values | frozen)

    def differences(self, other: "Recipe") -> str:
        """Describe each field that differs, this recipe's value first."""
        mine, theirs = self.to_dict(), other.to_dict()
        names = [field.name for field in fields(self) if mine[field.name] != theirs[field.name]]
        return ", ".join(f"{name} {mine[name]} against {theirs[name]}" for name in names)
