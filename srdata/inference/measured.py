"""Enlarging one file of measurements, a frame at a time."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from srdata.base.atomic import replacing
from srdata.formats.normalize import SEVERAL_FRAMES, Picture
from srdata.formats.opening import write_plain
from srdata.formats.raster import Raster, upright
from srdata.formats.read import blame
from srdata.inference.results import ARRAY_KINDS, kind_for, save_result, suffix_of
from srdata.inference.scenes import Scene
from srdata.inference.tiles import naming
from srdata.inference.values import Method


def write_scene(
    scene: Scene, method: Method, output: Path, side: Path | None, reached: Callable[[int], None]
) -> list[str]:
    """Write the result, and to any ``side`` a comparison of the middle frame. Return the notes."""
    notes: list[str] = []
    compared: list[Raster] = []
    storable, calls = scene.stack.storable if scene.stack else None, itertools.count()

    def enlarged(index: int) -> Raster:
        if finished := next(calls):
            reached(finished)
        raster = scene.raster(index)
        with blame(scene.source):
            groups, found = method.plan(raster)
        notes.extend(found + [SEVERAL_FRAMES] * (raster.animated and scene.count == 1))
        with naming(scene.source.name):
            large = replace(raster, samples=method.enlarge(raster, groups, storable))
        if side and index == scene.count // 2:
            unaided = [group._replace(by_network=False) for group in groups]
            halves = method.enlarge(raster, unaided, storable), large.samples
            both = np.hstack([upright(half, raster.orientation) for half in halves])
            compared.append(replace(raster, samples=both, orientation=1))
        return large

    if kind_for(output) in ARRAY_KINDS:
        with replacing(output) as file:
            scene.write(file, suffix_of(output), method.network.scale, enlarged)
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
    samples = upright(raster.samples, raster.orientation)
    if samples.shape[2] % 2:
        save_result(path, Picture(samples, None, raster.profile))
    else:
        save_result(path, Picture(samples[..., :-1], samples[..., -1], raster.profile))
