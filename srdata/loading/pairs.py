"""The pairs behind a dataset: its files, its split, its random draws, and their units."""

import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import SupportsIndex

import numpy as np
import torch

from srdata.base.messages import warn
from srdata.base.randomness import Draws, random_bits
from srdata.base.validation import real_number, whole_number
from srdata.degradations.chain import require_libraries
from srdata.errors import OptionError, SRDataError
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.handle import Handle
from srdata.store.open import as_built
from srdata.store.reader import Jitter, Reader, Run
from srdata.store.schema import sha256


@dataclass(frozen=True, eq=False)
class Pairs:
    """What a dataset serves. The same indices and draws always give the same pairs.

    One half of a split serves only some of the file's sources. ``stretches`` then holds two arrays:
    the index at which each of those sources starts in the half, and at which it starts in the file.
    """

    handle: Handle
    length: int
    stretches: tuple[Array, Array] | None = None
    seed: int = 0
    random_crop: bool = False
    flips: bool = False
    live: bool = False
    reverses: bool = False
    any_scale: bool = False

    @property
    def random(self) -> bool:
        return self.random_crop or self.flips or self.live or self.reverses or self.any_scale

    @property
    def reader(self) -> Reader:
        return self.handle.reader()

    def checked(self, indices: Sequence[SupportsIndex] | Array) -> Array:
        """Return ``indices`` as int64 from zero up, or raise ``IndexError``."""
        if isinstance(indices, np.ndarray) and indices.dtype == np.int64 and indices.ndim == 1:
            values = indices.copy()
        else:
            try:
                values = np.frombuffer(array.array("q", indices), np.int64)  # type: ignore[type-var]
            except OverflowError:
                raise self._out_of_range("An index") from None
        # Seen as unsigned, a negative index is huge, so one comparison passes the usual batch.
        if len(values) and int(values.view(np.uint64).max()) >= self.length:
            if (outside := (values < -self.length) | (values >= self.length)).any():
                raise self._out_of_range(f"Index {values[outside][0]}")
            values = values % self.length
        return values

    def _out_of_range(self, what: str) -> IndexError:
        return IndexError(
            f"{what} is out of range for {self.length:,} pairs of {self.reader.path}."
        )

    def in_file(self, indices: Array) -> Array:
        """Turn checked indices of the dataset into indices of the file. A split's differ."""
        if self.stretches is None:
            return indices
        here, there = self.stretches
        stretch = np.searchsorted(here, indices, side="right") - 1
        return np.asarray(indices - here[stretch] + there[stretch])

    def files(self) -> list[range]:
        """Return the range of indices that each file serves, in the order that the user gave."""
        members = self.reader.members()
        ends = running_total(np.array([len(member) for member in members]))
        if self.stretches is not None:
            here, there = self.stretches
            ends = np.append(here, self.length)[np.searchsorted(there, ends)]
        spans = [range(*span) for span in pairwise(ends.tolist())]
        return [spans[place] for place in self.reader.given_order()]

    def sources(self) -> set[str]:
        """Return the SHA-256 of each source that gives a pair, where its file records them."""
        starts = None if self.stretches is None else set(self.stretches[1].tolist())
        hashes, start = set[str](), 0
        for member in self.reader.members():
            runs, served = member.runs() or [Run("", "", len(member))], set()
            # A clip's last frames begin no pair, and yet are part of some.
            of_clips = member.recipe and member.recipe.frames
            groups = member.groups() if of_clips else [run.sha256 for run in runs]
            for run, group in zip(runs, groups, strict=False):
                if run.sha256 and run.pairs and (starts is None or start in starts):
                    served.add(group)
                start += run.pairs
            hashes |= {run.sha256 for run, g in zip(runs, groups, strict=False) if g in served}
        return hashes

    def jitter(self, in_file: Array, draws: Draws) -> Jitter | None:
        """Return the random bits of these pairs, or None if nothing about them is random."""
        if not self.random:
            return None
        batch = np.broadcast_to(draws.batch, len(in_file)) if self.any_scale else None
        return Jitter(random_bits(self.seed, draws, in_file), self.random_crop, self.flips, batch)

    def split(self, fraction: float, seed: int) -> tuple["Pairs", "Pairs"]:
        """Return ``fraction`` of the sources, and the rest. Copies and clips stay together."""
        if real_number("fraction", fraction, 0, 1) in (0, 1):
            raise OptionError(f"fraction must lie between 0 and 1, not {fraction!r}.")
        seed, path, runs = whole_number("seed", seed, 0), self.reader.path, self.reader.runs()
        if runs is None:
            raise SRDataError(
                f"{path} does not record which image each pair came from, so it cannot be "
                "split by source. Build it again with `srdata prepare`."
            )
        counts = np.array([run.pairs for run in runs], np.int64)
        starts, ours = running_total(counts)[:-1], counts > 0
        if self.stretches is not None:
            ours &= np.isin(starts, self.stretches[1])
        keys, recipe = self.reader.groups(), self.reader.members()[0].recipe
        if len(set(compress(keys, ours))) < 2 and recipe and not recipe.frames:
            keys = [run.sha256 for run in runs]
            if len(set(compress(keys, ours))) > 1:
                warn(
                    f"{path} seems to hold the frames of one clip, so the two halves will be much "
                    "alike. Add a second clip."
                )
        images = set(compress(keys, ours))
        if len(images) < 2:
            why = ""
            if self.reader.recipe is not None and self.reader.recipe.reading.all_frames:
                why = " The slices of one file are too alike to part, so add a second file."
            elif recipe and recipe.frames:
                why = " A clip, or a video with all its scenes, stays whole, so add a second clip."
            raise SRDataError(f"{path} has pairs from one image only, and a split needs two.{why}")

        def choose(among: set[str]) -> set[str]:
            shuffled = sorted(among, key=lambda image: sha256([f"{seed}:{image}".encode()]))
            return set(shuffled[: min(max(1, round(fraction * len(among))), len(among) - 1)])

        # Every dataset of a file must agree on an image's side, whatever patches it cuts.
        chosen = choose(set(compress(keys, self._have_pairs_as_built())) or images)
        if images <= chosen or images.isdisjoint(chosen):
            chosen = choose(images)
        first = np.array([key in chosen for key in keys])

        def half(side: Array) -> Pairs:
            here = running_total(counts[side])
            return replace(self, length=int(here[-1]), stretches=(here[:-1], starts[side]))

        return half(ours & first), half(ours & ~first)

    def _have_pairs_as_built(self) -> list[bool]:
        """Return that of each source, or nothing if this is a half or cuts as the file does."""
        if self.stretches is not None or not self.handle.request.changes:
            return []
        built = map(as_built, self.reader.members())
        return [run.pairs > 0 for reader in built for run in reader.runs() or ()]


def in_units(reader: Reader, tensor: torch.Tensor) -> torch.Tensor:
    """Map a tensor from [0, 1] to the units of the file's sources.

    The result is on the tensor's device, is at least float32, and keeps its gradient.
    """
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
    """Return a message if two of the joined files were built with different ranges."""
    first, *others = reader.members()
    for other in others:
        ranges = [r.recipe.reading.units if r.recipe else None for r in (first, other)]
        if ranges[0] == ranges[1]:
            ranges = [r.recipe.reading.for_lr().units if r.recipe else None for r in (first, other)]
        if ranges[0] != ranges[1]:
            words = [f"the range {units}" if units else "no range" for units in ranges]
            return (
                f"{first.path} has {words[0]} and {other.path} has {words[1]}, so the same value "
                "means different things in them. Build both with one --range LOW:HIGH."
            )
    return None


def check_members(reader: Reader) -> None:
    """Say now, and not later in a worker, what keeps the files from being served."""
    for part in reader.members():
        if part.live and part.recipe and part.recipe.chain:
            require_libraries(part.recipe.chain)
    if message := mixed_ranges(reader):
        warn(message)
