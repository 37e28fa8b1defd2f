"""What a model says of itself, so that nothing has to be guessed from its class."""

from dataclasses import dataclass

from srdata.base.messages import few
from srdata.errors import SRDataError


@dataclass(frozen=True)
class Needs:
    """A field that is None is found by a trial call.

    ``upsampled`` means that the input is already enlarged. ``reach`` is how many input pixels
    on each side of an output pixel affect it. ``half`` is the 16-bit type that it can compute in,
    or None if there is none.
    """

    channels: int | None = None
    scale: int | None = None
    upsampled: bool | None = None
    reach: int = 0
    half: str | None = "float16"


def needs_of(model: object) -> Needs:
    needs = getattr(model, "needs", None)
    return needs if isinstance(needs, Needs) else Needs()


def require_scale(name: str, known: list[int], scale: int) -> None:
    """Refuse any other scale, for a network whose layers fix it."""
    require_same_task(name, known, scale)
    if scale not in known:
        raise SRDataError(f"{name} enlarges by {known[0]}, not by {scale}. Use --scale {known[0]}.")


def require_same_task(name: str, known: list[int], scale: int) -> None:
    """Refuse to enlarge with a model for scale 1, or the reverse. Its shapes may allow either."""
    if known == [1] and scale != 1:
        raise SRDataError(
            f"{name} is for scale 1, as in denoising, and cannot enlarge by {scale}. "
            f"Use it at --scale 1, or train a network at scale {scale}."
        )
    if scale == 1 and known and 1 not in known:
        raise SRDataError(
            f"{name} enlarges by {few(known)}, and is not for scale 1. "
            f"Use it at --scale {known[0]}, or train a network at scale 1."
        )
