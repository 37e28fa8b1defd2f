"""Foreseeing a file's pairs and size from its sources' headers."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from srdata.building.worker import Job
from srdata.inspection.info import Info
from srdata.recipes.planes import hr_sizes
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.reader import Shape, common_shape


@dataclass(frozen=True)
class Estimate:
    """Exact, unless sources turn out bad or ``--min-std`` drops pairs. Sizes are in bytes."""

    pairs: int
    lr_shape: Shape | None
    hr_shape: Shape | None
    compact_size: int
    classic_size: int
    too_small: list[str]


def estimate(jobs: list[Job], recipe: Recipe) -> Estimate:
    grid, channels = recipe.grid, recipe.channels
    copies = len(recipe.rotations) if recipe.compat else 1
    rows = [
        (place, height // grid.ratio, width // grid.ratio)
        for place, job in enumerate(jobs)
        if job.header
        for _, _, height, width in hr_sizes(job.header.height, job.header.width, recipe)
    ]
    owners, heights, widths = np.array(rows, np.int64).reshape(-1, 3).T
    cells = np.ones_like(owners) if recipe.eval else grid.cells(heights, widths)
    pairs = int(cells.sum()) * copies * len(recipe.orientations)
    inputs, labels = recipe.stored_channels
    values = int((heights * widths).sum()) * (inputs + labels * grid.ratio**2) * copies
    shapes: tuple[Shape | None, Shape | None]
    if recipe.eval:
        lr = common_shape([(channels, height, width) for _, height, width in rows])
        shapes = lr, lr and (channels, lr[1] * grid.ratio, lr[2] * grid.ratio)
        cut = values + 100 * pairs
    else:
        shapes = patches = (channels, grid.patch, grid.patch), (channels, grid.label, grid.label)
        cut = pairs * sum(map(math.prod, patches))
    kept = 8 * int(schema.mask_words(cells).sum()) if recipe.min_std else 0
    names = sum(len(source.name) + 210 for job in jobs for source in job.files)
    index = 8 * schema.COLUMNS * len(rows) * copies + kept + names
    served = set(owners[cells > 0].tolist())
    return Estimate(
        pairs,
        *shapes,
        compact_size=values * np.dtype(recipe.dtype).itemsize + index + 2500,
        classic_size=4 * cut + names // 2 + 2500,
        too_small=[j.source.name for p, j in enumerate(jobs) if j.header and p not in served],
    )


def foresee(output: Path, layout: str, recipe: Recipe, jobs: list[Job], expected: Estimate) -> Info:
    skipped = [{"name": job.source.name, "cause": job.cause} for job in jobs if job.cause]
    return Info(
        path=str(output),
        layout=layout,
        kind="images" if recipe.eval else "patches",
        pairs=expected.pairs,
        lr_shape=expected.lr_shape,
        hr_shape=expected.hr_shape,
        size=expected.classic_size if layout == "classic" else expected.compact_size,
        content_id=None,
        recipe=recipe.to_dict(),
        dtype="float32" if layout == "classic" else recipe.dtype,
        sources=len(jobs) - len(skipped),
        skipped=skipped,
        too_small=expected.too_small,
    )
