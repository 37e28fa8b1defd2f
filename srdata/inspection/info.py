"""Describing a file of pairs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from srdata.base.messages import count, few, format_bytes
from srdata.base.validation import PathLike, as_scales
from srdata.store.open import open_reader
from srdata.store.reader import Reader, Shape, ValueRange


@dataclass(frozen=True)
class Info:
    """``kind`` is "patches" or "images". A shape is (C, H, W), or None if images differ in size.

    ``size`` is in bytes. ``dropped`` counts flat pairs. ``keys``, ``axes`` and ``value_range`` say
    how a file that is not compact is being read. ``clipped`` counts the sources' values that lay
    past the recipe's range, ``missing`` their missing pixels, and ``dropped_for_holes`` the pairs
    that those cost. ``clips`` counts the unbroken runs of frames that give samples, and
    ``too_short`` names the others. ``registration`` has the medians of what ``align`` and
    ``match_color`` found.
    """

    path: str
    layout: str
    kind: str
    pairs: int
    lr_shape: Shape | None
    hr_shape: Shape | None
    size: int
    content_id: str | None
    recipe: dict[str, Any] | None
    dtype: str
    sources: int | None
    skipped: list[dict[str, str]]
    too_small: list[str] = field(default_factory=list)
    dropped: int = 0
    format_version: int | None = None
    part: dict[str, Any] | None = None
    keys: list[str] | None = None
    axes: str | None = None
    value_range: list[float] | None = None
    clipped: int = 0
    missing: int = 0
    dropped_for_holes: int = 0
    clips: int | None = None
    too_short: list[str] = field(default_factory=list)
    registration: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path!r}: {', '.join(self._in_words())}>"

    def _in_words(self) -> list[str]:
        pairs = count(self.pairs, "whole image" if self.kind == "images" else "pair")
        if self.kind == "patches" and self.sources is not None:
            pairs += f" from {count(self.sources, 'image')}"
        words = [pairs, f"{self.layout} layout", format_bytes(self.size)]
        if self.recipe:
            words.insert(0, f"{self.recipe['preset']} x{few(as_scales(self.recipe['scales']))}")
        left_out = {"skipped": len(self.skipped), "too small": len(self.too_small)}
        return words + [f"{number:,} {why}" for why, number in left_out.items() if number]


def info(
    h5_file: PathLike,
    *,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
) -> Info:
    """Describe a file of pairs, whether srdata or another tool wrote it.

    Args:
        h5_file: The file. Another tool's is read once in full, to compute its ``content_id``.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).

    Returns:
        The file's pairs, shapes, size and recipe.

    Examples:
        >>> import srdata
        >>> facts = srdata.info(srdata.prepare(scale=3).path)
        >>> facts.pairs, facts.sources, facts.recipe["preset"]
        (6007, 5, 'srcnn')
    """
    return describe(open_reader(h5_file, keys, value_range))


def describe(reader: Reader) -> Info:
    return Info(
        path=os.fspath(reader.path),
        layout=reader.layout,
        kind="images" if reader.whole_images else "patches",
        pairs=len(reader),
        lr_shape=reader.lr_shape,
        hr_shape=reader.hr_shape,
        size=reader.files[0].size,
        content_id=reader.content_id(),
        recipe=reader.recipe.to_dict() if reader.recipe else None,
        **reader.details(),
    )
