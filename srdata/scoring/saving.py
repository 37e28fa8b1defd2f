"""Keeping the networks' outputs, as ``DIR/method/set/image_xSCALE.png`` or, in units, ``.tif``."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from srdata.base.windows import require_allowed, require_closed
from srdata.errors import OptionError, SRDataError
from srdata.formats.image_file import Frames
from srdata.formats.marks import is_our_result
from srdata.formats.read import Decoder
from srdata.formats.registry import stem_of
from srdata.formats.source import split_name
from srdata.formats.write import safe_stems, save
from srdata.models.model import Model
from srdata.pixels.image import Header, Image
from srdata.pixels.levels import Array, Storable, Units
from srdata.pixels.masks import nodata_values
from srdata.scoring.methods import Method
from srdata.scoring.pair import Pair
from srdata.scoring.scorer import Output
from srdata.scoring.testset import TestSet


class Saver:
    """``--results-dir DIR/method`` scores the files again. Only our own results are replaced."""

    def __init__(
        self,
        folder: str,
        sets: Sequence[TestSet],
        methods: Mapping[int, Sequence[Method]],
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
            (t, each.name) for t in sets for each in methods[t.scale] if isinstance(each, Model)
        ]
        of_method, of_set = _file_names(name for _, name in runs), _file_names(t.name for t in sets)
        self._paths = {
            (test_set, name): _free_paths(
                Path(folder, of_method[name], of_set[test_set.name]), test_set
            )
            for test_set, name in runs
        }

    def __call__(self, output: Output) -> None:
        paths, pair = self._paths.get((output.test_set, output.method)), output.pair
        if not paths:
            return
        path, planes, nodata = paths[output.place], output.planes, None
        if pair.hr.measured:
            planes, nodata = _as_its_source(planes, pair, output.test_set.decoder)
            path = path.with_suffix(_suffix_for(pair.name, planes, nodata))
            if _holds(path, planes):
                return
            _require_free(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        bands, height, width = planes.shape
        color = "rgb" if bands == 3 else "grey"
        header = Header(width, height, bands, planes.dtype, color, nodata=nodata)
        save(path, Frames.of(Image.as_stored(planes, header)))


def _holds(path: Path, planes: Array) -> bool:
    """Whether a .npy file has this result already. It has no mark to show that we wrote it."""
    if path.suffix != ".npy" or not path.is_file():
        return False
    with suppress(OSError, ValueError, EOFError):
        return np.array_equal(np.load(path, mmap_mode="r"), planes[0], equal_nan=True)
    return False


def _suffix_for(name: str, planes: Array, nodata: float | None) -> str:
    """A TIFF says which axis holds its bands, and which value marks its holes."""
    suffix = split_name(name)[1].lower()
    fits_png = planes.dtype in (np.uint8, np.uint16) and nodata is None
    kept = len(planes) == 1 and (suffix == ".npy" or (suffix == ".png" and fits_png))
    return suffix if kept else ".tif"


def _as_its_source(planes: Array, pair: Pair, decoder: Decoder) -> tuple[Array, float | None]:
    """Return a result in the units and type of its source, and the value that marks its holes.

    A file does not record the type, so it gives float32: from 0 to 1 if it records no units either.
    """
    values = (pair.units or Units.up_to(1)).from_levels(pair.in_every_band(planes))
    header = decoder.header(pair.source) if pair.source else None
    dtype = header.dtype.newbyteorder("=") if header else np.dtype(np.float32)
    marks = nodata_values(dtype, decoder.options.nodata, header.nodata if header else None)
    if dtype.kind == "b" or (dtype.kind != "f" and pair.hr.mask is not None and not marks):
        dtype = np.dtype(np.float32)
    samples = Storable.of(dtype).nearest(values.astype(np.float64), [float(m) for m in marks])
    if pair.hr.mask is not None:
        samples[:, pair.hr.mask] = marks[0] if marks else np.nan
    return samples, float(marks[0]) if marks else None


def _file_names(names: Iterable[str]) -> dict[str, str]:
    different = list(dict.fromkeys(names))
    return dict(zip(different, safe_stems(different), strict=True))


def _free_paths(folder: Path, test_set: TestSet) -> list[Path]:
    names = (entry.name for entry in test_set.entries)
    stems = safe_stems(map(stem_of, names))
    return [_require_free(folder / f"{stem}_x{test_set.scale}.png") for stem in stems]


def _require_free(path: Path) -> Path:
    if path.exists() and not is_our_result(path):
        raise SRDataError(
            f"{path} is in the way, and may not be an earlier output. "
            "Delete it, or choose another --save-dir."
        )
    require_closed(path)
    return path
