"""NetCDF, through xarray. Two of a variable's axes are its grid, and any others its frames."""

import math
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from srdata.base.extras import import_extra
from srdata.base.messages import few
from srdata.errors import Unreadable
from srdata.formats.axes import Arrangement, ArrayFile
from srdata.formats.image_file import Frames
from srdata.formats.libraries import strict_and_quiet
from srdata.formats.limits import METADATA_BYTES, require_few_values
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.pixels.geometry import Geometry
from srdata.pixels.image import Header, Image
from srdata.pixels.levels import Array

_ONE_AT_A_TIME = threading.RLock()  # The NetCDF library is not safe for threads.
_MOST_FRAMES = 10_000_000
#: Attributes that describe the values as they were stored, and no longer hold of a result.
_OUTDATED = ("valid_range", "valid_min", "valid_max", "actual_range")
_KINDS_OF_UNITS = {"east": "X", "north": "Y", " since ": "T"}
_REFERENCES = ("coordinates", "grid_mapping")


class NetCdf(ArrayFile):
    """Packing and fill values are decoded, so holes are NaN. Each chosen variable is a band."""

    suffix = ".nc"
    extras = ("its coordinates and attributes",)
    is_volume = True

    def __init__(self, source: Source, options: ReadOptions) -> None:
        if source.member is not None:
            raise Unreadable("is NetCDF, which is not read in an archive. Unpack that.")
        self._source = source
        with self._opened() as dataset:
            self._names = _chosen(dataset, options.variable)
            variables = [dataset[name] for name in self._names]
            self._sizes, self._grid = dict(variables[0].sizes), _grid_of(variables[0])
            height, width = (self._sizes[dim] for dim in self._grid)
            self._outer = {dim: n for dim, n in self._sizes.items() if dim not in self._grid}
            dtype = np.result_type(*(variable.dtype for variable in variables))
            if dataset.encoding.get("is_classic") and _bytes_of(dataset) > source.size():
                raise Unreadable("ends before its last value. Copy or download it again.")
        if (count := math.prod(self._outer.values())) > _MOST_FRAMES:
            raise Unreadable(
                f"has {count:,} frames, over the limit of {_MOST_FRAMES:,}. Cut it up."
            )
        require_few_values((len(variables), height, width), options.max_values)
        bands = [len(variables)] if len(variables) > 1 else []
        axes = "Z" * len(self._outer) + "C" * len(bands) + "YX"
        self.arrangement = Arrangement((*self._outer.values(), *bands, height, width), axes)
        self.headers = [Header(width, height, len(variables), dtype, measured=True)] * count

    def read(self, frame: int) -> Image:
        header, place = self.headers[frame], self._place_of(frame)
        with self._opened() as dataset:
            planes = [dataset[name].variable[place].to_numpy() for name in self._names]
        return Image.as_stored(np.array(planes, header.dtype), header)

    def write_like(self, path: Path, frames: Frames) -> None:
        """xarray writes all but the values, which then follow one frame at a time, unpacked."""
        dtype, dims = frames.headers[0].dtype, tuple(self._sizes)
        grid = dict(zip(self._grid, frames.headers[0].size, strict=True))
        with self._opened() as dataset:
            described = {name: _attributes(dataset[name]) for name in self._names}
            _finer(dataset, self._grid, frames.scale).to_netcdf(path, engine="netcdf4")
        with _ONE_AT_A_TIME, _netcdf4().Dataset(path, "a") as file:
            for dim, length in (self._sizes | grid).items():
                if dim not in file.dimensions:
                    file.createDimension(dim, length)
            fill, chunk = np.nan if dtype.kind == "f" else False, [grid.get(dim, 1) for dim in dims]
            for name, attributes in described.items():
                variable = file.createVariable(
                    name, dtype, dims, "zlib", complevel=1, chunksizes=chunk, fill_value=fill
                )
                if frames.in_other_units:
                    attributes.pop("units", None)
                variable.setncatts(attributes)
            for index in range(len(frames.headers)):
                pixels = frames.pixels(index)
                for band, name in enumerate(self._names):
                    file[name][self._place_of(index)] = pixels[..., band]

    def _place_of(self, frame: int) -> tuple[Any, ...]:
        axes = "".join("Y" if dim in self._grid else "Z" for dim in self._sizes)
        return Arrangement(tuple(self._sizes.values()), axes).key(frame)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Times stay as they are stored. Bounds and grid mappings count as coordinates."""
        xarray = import_extra("xarray", "netcdf", "Reading NetCDF")
        with _ONE_AT_A_TIME, strict_and_quiet, _netcdf4().Dataset(self._source.path) as file:
            for dim in file.dimensions.values():  # xarray reads each axis's coordinates at once.
                require_few_values([len(dim)], METADATA_BYTES)
            store = xarray.backends.NetCDF4DataStore(file)
            dataset = xarray.open_dataset(
                store, decode_times=False, decode_timedelta=False, decode_coords="all", cache=False
            )
            dataset.encoding["is_classic"] = file.data_model.startswith("NETCDF3")
            yield dataset


def write_netcdf(file: BinaryIO, frames: Frames) -> None:
    """Only the frames of a NetCDF file can be written. Its library needs a path, not a file."""
    assert isinstance(frames.original, NetCdf)
    with tempfile.TemporaryDirectory(dir=Path(file.name).parent) as folder:
        frames.original.write_like(Path(folder, "result.nc"), frames)
        with open(Path(folder, "result.nc"), "rb") as written:
            shutil.copyfileobj(written, file)


def _netcdf4() -> Any:
    return import_extra("netCDF4", "netcdf", "Reading NetCDF")


def _chosen(dataset: Any, names: tuple[str, ...] | None) -> tuple[str, ...]:
    maps = {
        name: variable
        for name, variable in dataset.data_vars.items()
        if variable.ndim >= 2 and variable.dtype.kind in "uif" and variable.size
    }
    if not maps:
        raise Unreadable(
            "has no variable of numbers with two or more axes. If it has one in a group, save that "
            "group as a file of its own."
        )
    listed = few([f"{name} ({', '.join(variable.dims)})" for name, variable in maps.items()], 30)
    if names is None and len(maps) > 1:
        raise Unreadable(f"has several variables: {listed}. Choose with --variable.")
    names = names or tuple(maps)
    if absent := [name for name in names if name not in maps]:
        raise Unreadable(f"has no variable {few(absent)} on a grid. --variable takes: {listed}.")
    if len({maps[name].dims for name in names}) > 1:
        raise Unreadable(f"has {few(names)} on different axes, so they cannot be bands: {listed}.")
    return names


def _grid_of(variable: Any) -> tuple[str, ...]:
    """Return the two axes that its coordinates call horizontal, or else the last two."""
    kinds = {dim: _kind_of(variable[dim].attrs) for dim in variable.dims}
    horizontal = tuple(dim for dim, kind in kinds.items() if kind in ("X", "Y"))
    grid = horizontal if len(horizontal) == 2 else variable.dims[-2:]
    if times := [dim for dim in grid if kinds[dim] == "T"]:
        raise Unreadable(
            f"would be enlarged in time, since {times[0]} is one of the last two axes of "
            f"{variable.name} ({', '.join(variable.dims)}). Save it with its grid last."
        )
    return grid


def _kind_of(attributes: dict[str, Any]) -> str | None:
    """Return the letter that the CF conventions give a coordinate, such as X, Y or T."""
    units = str(attributes.get("units"))
    by_units = (kind for word, kind in _KINDS_OF_UNITS.items() if word in units)
    return str(attributes["axis"]).upper() if "axis" in attributes else next(by_units, None)


def _bytes_of(dataset: Any) -> int:
    """The library gives zeros for whatever a classic file has lost at its end."""
    variables = dataset.variables.values()
    return sum(each.size * np.dtype(each.encoding["dtype"]).itemsize for each in variables)


def _attributes(variable: Any) -> dict[str, Any]:
    kept = {name: value for name, value in variable.attrs.items() if name not in _OUTDATED}
    return kept | {key: variable.encoding[key] for key in _REFERENCES if variable.encoding.get(key)}


def _finer(dataset: Any, grid: tuple[str, ...], scale: float) -> Any:
    """Return all of ``dataset`` but its values on the ``grid``, with finer coordinates."""
    on_grid = [name for name, each in dataset.variables.items() if set(each.dims) & set(grid)]
    finer = dataset.drop_vars(on_grid)
    for name in on_grid:
        old = dataset.variables[name]
        if name in dataset.coords and set(old.dims) <= set(grid) and old.dtype.kind in "uif":
            values = old.to_numpy().astype(np.float64)
            is_longitude = "east" in str(old.attrs.get("units"))
            for axis in range(old.ndim):
                unbroken = np.unwrap(values, period=360, axis=axis) if is_longitude else values
                values = _between(unbroken, axis, scale)
            finer.coords[name] = old.dims, values, _attributes(old)
    for variable in finer.variables.values():
        variable.encoding.setdefault("_FillValue", None)  # Or xarray would add one.
        if "GeoTransform" in variable.attrs:  # GDAL's corner and pixel size.
            numbers = np.array(variable.attrs["GeoTransform"].split(), float)
            numbers[[1, 2, 4, 5]] /= scale
            variable.attrs["GeoTransform"] = " ".join(map(str, numbers.tolist()))
    unlimited = dataset.encoding.get("unlimited_dims", ())
    finer.encoding = {"unlimited_dims": set(unlimited) & set(finer.dims)}
    return finer


def _between(centres: Array, axis: int, scale: float) -> Array:
    """Return the centres of ``scale`` times as many cells, which cover the same ground."""
    count = centres.shape[axis]
    places = (np.arange(Geometry.of(scale).large(count)) + 0.5) / scale - 0.5
    before = np.floor(places).clip(0, max(count - 2, 0)).astype(np.int64)
    first, second = (centres.take(at, axis, mode="clip") for at in (before, before + 1))
    shares = (places - before).reshape(-1, *[1] * (centres.ndim - axis - 1))
    return np.asarray(first + (second - first) * shares)
