"""Each test set at each of its scales, opened and checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from srdata.base.messages import count
from srdata.errors import OptionError
from srdata.formats.read import Decoder
from srdata.scoring.case import Case
from srdata.scoring.given_inputs import PairedSet, folder_for
from srdata.scoring.halves import GivenSet, open_given, set_names
from srdata.scoring.reading import Reading
from srdata.scoring.testsets import is_prepared
from srdata.sources.find import short_name
from srdata.sources.pairing import Size


class TestSet(Protocol):
    scales: tuple[int, ...]  #: Empty if it serves any.
    decoder: Decoder  #: Reads an image as its ground truth was read.
    band_counts: set[int]  #: Empty unless its bands are kept.

    def missing_inputs(self, scale: int) -> str | None: ...

    def sizes(self, scale: int) -> list[tuple[str, Size]]: ...

    def cases(self, scale: int) -> Iterator[Case]: ...


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    images: TestSet
    scale: int

    @cached_property
    def sizes(self) -> list[tuple[str, Size]]:
        """The name and the size of each HR image."""
        return self.images.sizes(self.scale)


def open_tasks(sets: Sequence[GivenSet], scales: tuple[int, ...], reading: Reading) -> list[Task]:
    if len(reading.lr_dirs) not in (0, 1, len(sets)):
        raise OptionError(
            f"--lr-dir was given {count(len(reading.lr_dirs), 'time')}, for "
            f"{count(len(sets), 'set')}. Give it once for each set, in the same order."
        )
    tasks = []
    for place, (given, name) in enumerate(zip(sets, set_names(sets), strict=True)):
        images = _open(given, place, scales, reading)
        chosen = [s for s in scales if s in (images.scales or scales)] or images.scales
        if not chosen:
            raise OptionError(f"{given} has no scale of its own, so give --scale, as in --scale 3.")
        tasks += [Task(name, images, s) for s in chosen]
    return tasks


def _open(given: GivenSet, place: int, scales: tuple[int, ...], reading: Reading) -> TestSet:
    if not reading.lr_dirs:
        return open_given(given, scales, reading)
    if not isinstance(given, str) or is_prepared(given):
        raise OptionError(f"{given} holds its own inputs. Leave out --lr-dir, or give HR images.")
    lr_dir = reading.lr_dirs[place % len(reading.lr_dirs)]
    return PairedSet(given, folder_for(short_name(given), lr_dir), scales, reading)
