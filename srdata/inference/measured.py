"""Enlarging one file of measurements, a frame at a time."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from srdata.base.atomic import replacing
from srdata.errors import SRDataError
from srdata.formats.opening import write_plain
from srdata.formats.raster import Raster, upright
from srdata.formats.read import as_stored, blame
from srdata.inference.results import ARRAY_KINDS, kind_for, save_result, suffix_of
from srdata.inference.scenes import Scene
from srdata.inference.upscaler import Upscaler


def write_scene(
    scene: Scene,
    upscaler: Upscaler,
    output: Path,
    side: Path | None,
    reached: Callable[[int], None],
) -> list[str]:
    """Write the result, and to any ``side`` a comparison of the middle frame. Return the notes."""
    notes: list[str] = []
    compared: list[Raster] = []
    calls = itertools.count()

    def enlarged(index: int) -> Raster:
        if finished := next(calls):
            reached(finished)
        raster = scene.raster(index)
        stored = scene.stored(raster)
        with blame(scene.source):
            upscaler.read(stored)
        with naming(scene.source.name):
            large = upscaler.enlarge(stored)
        notes.extend(large.notes)
        if side and index == scene.count // 2:
            both = np.dstack([upscaler.with_bicubic().enlarge(stored).data, large.data])
            compared.append(replace(raster, samples=np.moveaxis(both, 0, 2), orientation=1))
        turn_back = {6: 8, 8: 6}.get(raster.orientation, raster.orientation)
        return replace(raster, samples=upright(np.moveaxis(large.data, 0, 2), turn_back))

    if kind_for(output) in ARRAY_KINDS:
        with replacing(output) as file:
            scene.write(file, suffix_of(output), upscaler.model.scale, enlarged)
    else:
        _save_frame(output, enlarged(0))
    if side:
        _save_frame(side, compared[0])
    return notes


def _save_frame(path: Path, raster: Raster) -> None:
    if kind_for(path) in ARRAY_KINDS:
        with replacing(path) as file:
            write_plain(file, suffix_of(path), raster)
        return
    stored = as_stored(raster)
    colours, alpha = (
        (stored.data, None) if len(stored.data) % 2 else (stored.data[:-1], stored.data[-1])
    )
    save_result(path, replace(stored, data=colours, alpha=alpha))


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Say on which source a network failed."""
    try:
        yield
    except SRDataError as error:
        raise SRDataError(f"{source}: {error}") from error
