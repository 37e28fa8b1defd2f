"""From tensors in [0, 1] back to the units of a file's sources."""

import torch

from srdata.base.messages import warn
from srdata.errors import OptionError, SRDataError
from srdata.store.reader import Reader


def in_units(reader: Reader, tensor: torch.Tensor) -> torch.Tensor:
    """The result is on the tensor's device, at least float32, and keeps its gradient."""
    units = reader.units()
    if units is None:
        raise SRDataError(
            f"{reader.path} records no one range, so its units are not known. Build with "
            "--range LOW:HIGH or --range auto, and give files that are joined the same."
        )
    bands, shape = len(units.limits), tuple(tensor.shape)
    if bands > 1 and shape[-3:-2] != (bands,):
        raise OptionError(f"to_units takes a tensor ([N,] {bands}, H, W) here, not {shape}.")
    values = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    if bands == 1:
        return values * float(units.widths.item()) + float(units.lows.item())
    return values * values.new_tensor(units.widths) + values.new_tensor(units.lows)


def mixed_ranges(reader: Reader) -> str | None:
    """Describe two of a reader's files whose levels mean different things, if any has a range."""
    first, *others = reader.members()
    for other in others:
        ranges = [r.recipe.measuring.units if r.recipe else None for r in (first, other)]
        if ranges[0] != ranges[1]:
            words = [f"the range {units}" if units else "no range" for units in ranges]
            return (
                f"{first.path} has {words[0]} and {other.path} has {words[1]}, so the same value "
                "means different things in them. Build both with one --range LOW:HIGH."
            )
    return None


def warn_of_mixed_ranges(reader: Reader) -> None:
    if message := mixed_ranges(reader):
        warn(message)
