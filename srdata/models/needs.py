"""What a model says of itself, so that nothing has to be guessed from its class."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    """A field that is None is found by a trial call.

    ``upsampled`` means that the input is already enlarged. ``reach`` is how many input pixels
    on each side of an output pixel affect it.
    """

    channels: int | None = None
    scale: int | None = None
    upsampled: bool | None = None
    reach: int = 0


def needs_of(model: object) -> Needs:
    needs = getattr(model, "needs", None)
    return needs if isinstance(needs, Needs) else Needs()
