"""A reader that can be sent to another process, and that notices when its files are replaced."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from srdata.base.messages import count, few, warn
from srdata.degradations.chain import Degradation
from srdata.errors import SRDataError
from srdata.store.concat import JoinedReader
from srdata.store.open import as_built, open_reader, with_chain, with_changes
from srdata.store.reader import Reader, ValueRange


@dataclass(frozen=True)
class Request:
    """Which files to read, and how."""

    paths: Sequence[str]
    whole_images: bool
    keys: Sequence[str] | None = None
    value_range: ValueRange | None = None
    #: The fields of a compact file's recipe that are to differ, such as "patch_size" or "frames".
    changes: Mapping[str, Any] = field(default_factory=dict)
    chain: Degradation | None = None

    def open(self) -> Reader:
        readers = [self._open_one(path) for path in self.paths]
        return JoinedReader(readers) if len(readers) > 1 else readers[0]

    def _open_one(self, path: str) -> Reader:
        reader = open_reader(path, self.keys, self.value_range, among_others=len(self.paths) > 1)
        if reader.whole_images and not self.whole_images:
            raise SRDataError(
                f"{path} holds whole images for evaluation, not patches. Open it with "
                "H5EvalDataset, give it as --eval-file, or run `srdata prepare` without --eval."
            )
        if self.whole_images and not reader.whole_images:
            raise SRDataError(
                f"{path} holds training patches, not whole images. Open it with "
                "H5PatchDataset, or run `srdata prepare` with --eval."
            )
        if self.chain is not None:
            reader = with_chain(reader, self.chain)
        return with_changes(reader, self.changes) if self.changes else reader


@dataclass
class Handle:
    """Opens the files of a ``request`` when needed, and checks that they hold the same pairs.

    It pickles without its reader, so a spawned worker opens the paths again. A forked worker
    inherits the open files, and so keeps their data even if the paths are rebuilt.
    """

    request: Request
    identity: str
    _reader: Reader | None = field(default=None, repr=False)

    @classmethod
    def open(cls, request: Request) -> "Handle":
        reader = request.open()
        if reader.part and reader.part.count > 1:
            warn(
                f"{reader.path} is only shard {reader.part.index}/{reader.part.count}. For the "
                f"whole dataset, give a list of all {count(reader.part.count, 'shard')}."
            )
        elif not len(reader) and (short := _too_short(reader)):
            raise SRDataError(
                f"No clip of {reader.path} has enough frames in a row: {few(short)}. Lower frames "
                "or interval. A clip is a video, a stack, or a folder of frames that are numbered."
            )
        elif not len(reader):
            raise SRDataError(f"No patch fits on the images of {reader.path}. Lower patch_size.")
        if {"patch_size", "scales"} & set(request.changes):
            _warn_of_small_images(reader)
        if {"frames", "interval"} & set(request.changes):
            _warn_of_short_clips(reader)
        reader.accelerate()
        absolute = replace(request, paths=[os.path.abspath(path) for path in request.paths])
        return cls(absolute, reader.identity, reader)

    def reader(self) -> Reader:
        """Return the reader. Call it before each batch, to notice a file that was written over."""
        if self._reader is None or self._reader.changed():
            stale = (
                f"{few(self.request.paths)} was rebuilt or changed while this dataset was in use. "
                "Create the dataset again, and build new data under another name."
            )
            try:
                reader = self.request.open()
            except SRDataError as error:
                raise SRDataError(f"{stale} ({error})") from error
            if reader.identity != self.identity:
                raise SRDataError(stale)
            reader.accelerate()
            self._reader = reader
        return self._reader

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reader": None}


def _too_short(reader: Reader) -> list[str]:
    return [name for part in reader.members() for name in part.details().get("too_short", ())]


def _newly(part: Reader, key: str) -> list[str]:
    """Return the names under ``key`` in its details, less those that `prepare` has reported."""
    known = set(as_built(part).details().get(key, ()))
    return [name for name in part.details().get(key, ()) if name not in known]


def _warn_of_small_images(reader: Reader) -> None:
    for part in reader.members():
        if part.recipe and (lost := _newly(part, "too_small")):
            at = f" at x{max(part.recipe.scales)}" if part.any_scale else ""
            warn(
                f"patch_size={part.recipe.patch_size}{at} leaves out {count(len(lost), 'image')} "
                f"of {part.path} smaller than a patch: {few(lost)}. To use them all, lower it."
            )


def _warn_of_short_clips(reader: Reader) -> None:
    for part in reader.members():
        if lost := _newly(part, "too_short"):
            warn(f"Left out {count(len(lost), 'clip')} of {part.path} as too short: {few(lost)}.")
