"""Measure the peak memory of `srdata prepare` on a scene of the size of a Sentinel-2 tile."""

import tempfile
from pathlib import Path

import numpy as np
import tifffile
from measuring import SRDATA, peak_megabytes

SIDE, BANDS = 10_980, 4
GDAL_NODATA = 42113


def write_scene(path: Path) -> None:
    """Write noise, with one corner missing as at the edge of a satellite's swath."""
    counts = np.random.default_rng(0).integers(500, 3000, (BANDS, SIDE, SIDE), np.uint16)
    for row in range(SIDE // 3):
        counts[:, row, : SIDE // 3 - row] = 0
    tags = [(GDAL_NODATA, "s", 0, "0")]
    tifffile.imwrite(
        path, counts, photometric="minisblack", planarconfig="separate", extratags=tags
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        scene, output = Path(temporary, "scene.tif"), Path(temporary, "pairs.h5")
        write_scene(scene)
        prepare = [*SRDATA, "prepare", "--images-dir", scene, "--color", "bands", "--range", "auto"]
        for flags in (
            "--scale 3",
            "--scale 2",
            "--scale 2 --preset fsrcnn",
            "--eval",
            "--with-aug",
        ):
            peak = peak_megabytes([*prepare, *flags.split(), "-o", output])
            print(f"{flags}: {peak / 1000:.1f} GB")
            output.unlink()
