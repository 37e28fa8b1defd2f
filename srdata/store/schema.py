"""What the readers and writers agree on. docs/format.md is the specification."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from srdata.pixels.arrays import bytes_of
from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe, needs_version_3

FORMAT = "srdata"
VERSION = 3  #: The newest that is read. A file gets the oldest that can describe it.

#: The datasets that ``metadata_sha256`` covers, in order.
METADATA = ("planes", "kept", "sources", "manifest")

#: The columns of ``planes``.
SOURCE, SCALE, FACTOR, LR_OFFSET, LR_HEIGHT, LR_WIDTH, HR_OFFSET, HR_HEIGHT, HR_WIDTH = range(9)
COLUMNS = 9


@dataclass(frozen=True)
class Part:
    """Shard ``index`` of ``count``. ``set_id`` is shared by all the shards of one build."""

    index: int
    count: int
    set_id: str


def version_for(recipe: Recipe | None, holes: bool = False) -> int:
    """Return the oldest format version that can describe a file with this recipe."""
    if recipe and needs_version_3(recipe.to_dict()):
        return 3
    newer = recipe and (
        1 in recipe.scales or recipe.chain or recipe.random_crop or recipe.reading.measuring
    )
    return 2 if newer or holes else 1


def scale_codes(recipe: Recipe) -> dict[float, int]:
    """Return what stands for each scale in ``planes``: itself, or for a fraction -1 - its place."""
    return {s: -1 - place if s % 1 else int(s) for place, s in enumerate(recipe.scales)}


def encode(value: Any) -> bytes:
    """Return canonical JSON. It is ASCII, so names that are not valid Unicode survive."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def sha256(pieces: Iterable[bytes | Array]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        for part in [piece] if isinstance(piece, bytes) else bytes_of(piece):
            digest.update(part)
    return digest.hexdigest()


def content_id(recipe: dict[str, Any], planes: Array, checksums: bytes) -> str:
    """Return the hash that identifies a file's pairs.

    ``recipe`` is as the file stores it. ``checksums`` is those of the sources, in hex, end to end.
    """
    return sha256([encode(recipe), planes, checksums])[:32]


def pack_mask(mask: Array) -> bytes:
    """Return one bit for each cell, lowest first, padded to whole 64-bit words."""
    packed = np.packbits(mask.reshape(-1), bitorder="little").tobytes()
    return packed + bytes(-len(packed) % 8)


def mask_words(cells: Any) -> Any:
    """Return how many 64-bit words ``pack_mask`` takes for a number of cells, or an array."""
    return (cells + 63) // 64
