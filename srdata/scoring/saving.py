"""Keeping the networks' outputs, as ``DIR/method/set/image_xSCALE.png`` or, in units, ``.tif``."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from srdata.base.atomic import replacing
from srdata.base.windows import require_allowed, require_closed
from srdata.errors import OptionError, SRDataError
from srdata.formats.marks import blank_mark, is_our_result, seal
from srdata.formats.normalize import marks_in
from srdata.formats.opening import write_plain
from srdata.formats.raster import Raster
from srdata.formats.read import Decoder
from srdata.formats.source import Source, split_name
from srdata.formats.storable import Storable
from srdata.formats.write import safe_stems, save_image, stem_of
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.levels import Array, Units
from srdata.scoring.measured import Measured
from srdata.scoring.methods import Entrant
from srdata.scoring.scorer import Output
from srdata.scoring.tasks import Task


class Saver:
    """``--results-dir DIR/method`` scores the files again. Only our own results are replaced."""

    def __init__(
        self,
        folder: str,
        tasks: Sequence[Task],
        entrants: Mapping[int, Sequence[Entrant]],
        inputs: Iterable[str],
    ) -> None:
        require_allowed(Path(folder))
        for given in inputs:
            if Path(folder).resolve().is_relative_to(Path(given).resolve()):
                raise OptionError(
                    f"--save-dir {folder} lies in {given}, where its images would be taken for "
                    "inputs. Choose a folder outside it."
                )
        runs = [
            (t, each.name)
            for t in tasks
            for each in entrants[t.scale]
            if isinstance(each, Enlarger)
        ]
        methods, sets = _file_names(name for _, name in runs), _file_names(t.name for t in tasks)
        self._paths = {
            (task, name): _free_paths(Path(folder, methods[name], sets[task.name]), task)
            for task, name in runs
        }

    def __call__(self, output: Output) -> None:
        paths, case = self._paths.get((output.task, output.method)), output.case
        if not paths:
            return
        path, pixels, nodata = paths[output.place], output.planes, None
        if isinstance(case, Measured):
            pixels, nodata = _as_its_source(pixels, case, output.task.images.decoder)
            path = _require_free(path.with_suffix(_suffix_for(case.name, pixels, nodata)))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            if path.suffix == ".png":
                save_image(file, np.moveaxis(pixels, 0, 2), compress_level=3, **blank_mark("PNG"))
                seal(file, "PNG")
            else:
                model: Literal["rgb", "grey"] = "rgb" if len(pixels) == 3 else "grey"
                raster = Raster(np.moveaxis(pixels, 0, 2), model, nodata=nodata, has_alpha=False)
                write_plain(file, path.suffix, raster)


def _suffix_for(name: str, planes: Array, nodata: float | None) -> str:
    """A TIFF says which axis holds its bands, and which value marks its holes."""
    suffix = split_name(name)[1].lower()
    fits_png = planes.dtype in (np.uint8, np.uint16) and nodata is None
    kept = len(planes) == 1 and (suffix == ".npy" or (suffix == ".png" and fits_png))
    return suffix if kept else ".tif"


def _as_its_source(planes: Array, case: Measured, decoder: Decoder) -> tuple[Array, float | None]:
    """Return a result in the units and type of its source, and the value that marks its holes.

    A file does not record the type, so it gives float32: from 0 to 1 if it records no units either.
    """
    values = (case.units or Units.up_to(1)).from_levels(case.in_every_band(planes))
    raster = decoder.raster(case.source) if case.source else None
    dtype = raster.samples.dtype.newbyteorder("=") if raster else np.dtype(np.float32)
    marks = marks_in(dtype, decoder.options.nodata, raster.nodata if raster else None)
    if dtype.kind == "b" or (dtype.kind != "f" and case.spoilt is not None and not marks):
        dtype = np.dtype(np.float32)
    samples = Storable.of(dtype).nearest(values.astype(np.float64), [float(m) for m in marks])
    if case.spoilt is not None:
        samples[:, case.spoilt] = marks[0] if marks else np.nan
    return samples, float(marks[0]) if marks else None


def _file_names(names: Iterable[str]) -> dict[str, str]:
    different = list(dict.fromkeys(names))
    return dict(zip(different, safe_stems(different), strict=True))


def _free_paths(folder: Path, task: Task) -> list[Path]:
    names = (name for name, _ in task.sizes)
    stems = safe_stems(split_name(n)[0] if Source(n, "").is_array() else stem_of(n) for n in names)
    return [_require_free(folder / f"{stem}_x{task.scale}.png") for stem in stems]


def _require_free(path: Path) -> Path:
    if path.exists() and not is_our_result(path):
        raise SRDataError(f"{path} is not an earlier output. Choose another --save-dir.")
    require_closed(path)
    return path
