"""Keeping the networks' outputs, as ``DIR/method/set/image_xSCALE.png`` or, in units, ``.tif``."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from srdata.base.atomic import updating_folder
from srdata.base.messages import few, warn
from srdata.base.windows import require_allowed, require_closed
from srdata.downloads.cache import sha256_of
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

_ORIGINS = ".weights.json"  # In a method's folder: its weights' SHA-256, or its name, by scale.


class Saver:
    """``--results-dir DIR/method`` scores the files again. Only our own results are replaced.

    Outputs wait in a hidden folder until the last is made, so that a method's folder never holds a
    part of one run beside the rest of another.
    """

    def __init__(
        self,
        folder: str,
        sets: Sequence[TestSet],
        methods: Mapping[float, Sequence[Method]],
        inputs: Iterable[str],
    ) -> None:
        require_allowed(Path(folder))
        for given in inputs:
            if Path(folder).resolve().is_relative_to(Path(given).resolve()):
                raise OptionError(
                    f"--save-dir {folder} lies in {given}, where its images would be taken for "
                    "inputs. Choose a folder outside it."
                )
        runs = [(t, each) for t in sets for each in methods[t.scale] if isinstance(each, Model)]
        of_method = _file_names(model.name for _, model in runs)
        of_set = _file_names(test_set.name for test_set in sets)
        self._folders = {name: Path(folder, file) for name, file in of_method.items()}
        self._paths = {
            (t, model.name): _free_paths(self._folders[model.name] / of_set[t.name], t)
            for t, model in runs
        }
        self._origins = {name: _origins_in(path) for name, path in self._folders.items()}
        for model in {(model.name, model.scale): model for _, model in runs}.values():
            self._claim(model)
        self._waiting: dict[str, Path] = {}

    def _claim(self, model: Model) -> None:
        """Refuse to leave the outputs of other weights beside those of ``model``."""
        folder, origins = self._folders[model.name], self._origins[model.name]
        ours = sha256_of(Path(model.weights)) if model.weights else model.origin
        theirs, origins[str(model.scale)] = origins.get(str(model.scale), ours), ours
        if theirs == ours:
            return
        replaced = {p.with_suffix("") for paths in self._paths.values() for p in paths}
        earlier = sorted(p for p in folder.glob("*/*") if p.stem.endswith(f"_x{model.scale}"))
        if left := [path for path in earlier if path.with_suffix("") not in replaced]:
            raise SRDataError(
                f"{folder} holds outputs of other weights, such as {few(left, 2)}. Give this "
                "method a --name of its own, or delete that folder."
            )
        if earlier:
            warn(f"{folder} held the outputs of other weights. To keep both, give each a --name.")

    @contextmanager
    def saving(self) -> Iterator[Callable[[Output], None]]:
        """Yield a function that takes each output. The folders change when the block ends well."""
        with ExitStack() as stages:
            for name, folder in self._folders.items():
                self._waiting[name] = stages.enter_context(updating_folder(folder))
                (self._waiting[name] / _ORIGINS).write_text(json.dumps(self._origins[name]))
            yield self._save

    def _save(self, output: Output) -> None:
        paths, pair = self._paths.get((output.test_set, output.method)), output.pair
        if not paths:
            return
        path, planes, nodata = paths[output.place], output.planes, None
        decoder = output.test_set.decoder
        on_map = pair.source if pair.source and decoder.header(pair.source).georeferenced else None
        if pair.hr.measured:
            planes, nodata = _as_its_source(planes, pair, decoder)
        if pair.hr.measured or on_map:
            path = path.with_suffix(".tif" if on_map else _suffix_for(pair.name, planes, nodata))
            if _holds(path, planes):
                return
            _require_free(path)
        path = self._waiting[output.method] / path.parent.name / path.name
        path.parent.mkdir(exist_ok=True)
        bands, height, width = planes.shape
        color = "rgb" if bands == 3 else "grey"
        header = Header(width, height, bands, planes.dtype, color, nodata=nodata)
        save(path, replace(Frames.of(Image.as_stored(planes, header)), placed_like=on_map))


def _origins_in(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _ORIGINS).read_bytes()))
    return {}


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
