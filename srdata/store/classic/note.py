"""The note that srdata leaves in a classic file of its own, and the checksums in it."""

import zlib
from collections.abc import Sequence

from srdata.store.reader import Pair

#: The root attribute in which srdata describes a file of this kind that it wrote itself.
NOTE = "srdata"


def add_to_checksums(sums: Sequence[int], batch: Pair) -> list[int]:
    return [zlib.crc32(values.data, crc) for values, crc in zip(batch, sums, strict=True)]


def format_checksum(sums: Sequence[int]) -> str:
    return "".join(f"{crc:08x}" for crc in sums)
