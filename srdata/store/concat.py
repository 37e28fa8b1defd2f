"""Several files read as one, and the shards of one build put in order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from srdata.base.messages import few
from srdata.errors import SRDataError
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array, Units
from srdata.store import schema
from srdata.store.reader import Jitter, Location, Pair, Reader, Run, Shape

R = TypeVar("R", bound=Reader)


def in_shard_order(readers: Sequence[R]) -> list[R]:
    """Sort the shards of one build, and refuse a missing, repeated or foreign one."""
    shards = [(reader.part, reader) for reader in readers if reader.part]
    usual = Counter((part.set_id, part.count) for part, _ in shards).most_common(1)[0][0]
    model = next(reader for part, reader in shards if (part.set_id, part.count) == usual)
    by_index: dict[int, R] = {}
    for part, reader in shards:
        if (part.set_id, part.count) != usual or reader.recipe != model.recipe:
            cause = reader.recipe and model.recipe and reader.recipe.differences(model.recipe)
            if part.count != usual[1]:
                cause = f"{part.count} shards against {usual[1]}"
            raise SRDataError(
                f"{reader.path} is from another build than {model.path} "
                f"({cause or 'other images'}). Build all shards with one command and one folder."
            )
        if part.index in by_index:
            raise SRDataError(
                f"Shard {part.index}/{part.count} is repeated: {by_index[part.index].path} and "
                f"{reader.path}. Give each shard once."
            )
        by_index[part.index] = reader
    if len(by_index) < usual[1]:
        absent = (index for index in range(min(usual[1], 10**6)) if index not in by_index)
        missing = [f"{index}/{usual[1]}" for index in absent]
        raise SRDataError(
            f"Shards are missing from the build of {model.path}: {few(missing, 20)}. "
            f"Give them too, or build them with `prepare --shard {missing[0]}`."
        )
    return [by_index[index] for index in range(usual[1])]


def _with_shards_in_order(readers: Sequence[Reader]) -> list[Reader]:
    """Sort the shards of each build, and put them where the first of them was in the list."""
    groups: dict[object, list[Reader]] = {}
    for place, reader in enumerate(readers):
        groups.setdefault(reader.part.set_id if reader.part else place, []).append(reader)
    ordered = (in_shard_order(group) if group[0].part else group for group in groups.values())
    return [reader for group in ordered for reader in group]


class JoinedReader(Reader):
    """Several files read as one, in the order ``given``, except that shards are sorted.

    Their patches must have one shape.
    """

    layout = "joined"

    def __init__(self, given: Sequence[Reader]) -> None:
        readers = _with_shards_in_order(given) if len(given) > 1 else given
        self._given_order = [readers.index(reader) for reader in given]
        first = readers[0]
        for other in readers[1:]:
            shapes = (first.lr_shape, first.hr_shape), (other.lr_shape, other.hr_shape)
            if not first.whole_images and shapes[0] != shapes[1]:
                raise SRDataError(
                    f"Cannot join {first.path}, whose pairs are {shapes[0][0]} to {shapes[0][1]}, "
                    f"with {other.path}, whose pairs are {shapes[1][0]} to {shapes[1][1]}. "
                    "Build both with one preset and scale, or re-cut them with patch_size=."
                )
        self.readers, self.any_scale = list(readers), first.any_scale
        if len({each.any_scale and each.recipe and each.recipe.scales for each in readers}) > 1:
            raise SRDataError(
                f"Cannot join {few([each.path for each in readers])}, which have different scales. "
                "Choose those for them all with scales=."
            )
        self.path = few([reader.path for reader in readers], 3)
        self.files = [file for reader in readers for file in reader.files]
        self.whole_images, self.recipe = first.whole_images, first.recipe
        alike = all((r.lr_shape, r.hr_shape) == (first.lr_shape, first.hr_shape) for r in readers)
        self.lr_shape, self.hr_shape = (first.lr_shape, first.hr_shape) if alike else (None, None)
        self.live = any(reader.live for reader in readers)
        self.identity = " ".join(reader.identity for reader in readers)
        self.starts = running_total(np.array([len(reader) for reader in readers]))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def members(self) -> list[Reader]:
        return self.readers

    def given_order(self) -> list[int]:
        return self._given_order

    def _owner(self, index: int) -> tuple[Reader, int]:
        """Return the reader that holds a pair, and the pair's index in it."""
        place = int(np.searchsorted(self.starts, index, side="right")) - 1
        return self.readers[place], index - int(self.starts[place])

    def shares(
        self, indices: Array, jitter: Jitter | None
    ) -> Iterator[tuple[int, Array, Array, Jitter | None]]:
        """Divide a batch among the files that it touches.

        For each, yield its number, its rows of the batch, and their indices in it and their bits.
        """
        owners = np.searchsorted(self.starts, indices, side="right") - 1
        for owner in set(owners.tolist()):
            places = np.flatnonzero(owners == owner)
            yield owner, places, indices[places] - self.starts[owner], jitter and jitter.of(places)

    def batch(
        self, indices: Array, jitter: Jitter | None = None, white: int = 1
    ) -> tuple[Array, ...]:
        whole: list[Array] = []
        for owner, places, local, share in self.shares(indices, jitter):
            parts = self.readers[owner].batch(local, share, white)
            whole = whole or [np.empty((len(indices), *p.shape[1:]), np.float32) for p in parts]
            for target, part in zip(whole, parts, strict=True):
                target[places] = part
        return tuple(whole) or self.readers[0].batch(indices, jitter, white)

    def scales(self, indices: Array, jitter: Jitter | None) -> Array:
        known = [scale for each in self.readers if each.recipe for scale in each.recipe.scales]
        is_float = (self.recipe and self.recipe.points) or any(scale % 1 for scale in known)
        scales = np.empty(len(indices), np.float64 if is_float else np.int64)
        for owner, places, local, share in self.shares(indices, jitter):
            scales[places] = self.readers[owner].scales(local, share)
        return scales

    def shapes(self, index: int) -> tuple[Shape, Shape]:
        reader, index = self._owner(index)
        return reader.shapes(index)

    def pair(self, index: int, white: int = 1) -> Pair:
        reader, index = self._owner(index)
        return reader.pair(index, white)

    def locate(self, index: int, jitter: Jitter | None = None) -> Location:
        reader, index = self._owner(index)
        return reader.locate(index, jitter)

    def units(self) -> Units | None:
        each = {reader.units() for reader in self.readers}
        return each.pop() if len(each) == 1 else None

    def accelerate(self) -> None:
        for reader in self.readers:
            reader.accelerate()

    def runs(self) -> list[Run] | None:
        each = [reader.runs() for reader in self.readers]
        return None if None in each else [run for runs in each for run in runs or ()]

    def groups(self) -> list[str]:
        return [group for reader in self.readers for group in reader.groups()]

    def names(self) -> list[str]:
        return [name for reader in self.readers for name in reader.names()]

    def content_id(self) -> str:
        return schema.sha256(reader.content_id().encode() for reader in self.readers)[:32]

    def details(self) -> dict[str, Any]:
        return {"skipped": [item for r in self.readers for item in r.details()["skipped"]]}

    def problems(self) -> Iterator[str]:
        return (f"{r.path}: {problem}" for r in self.readers for problem in r.problems())
