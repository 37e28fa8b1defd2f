"""NetCDF is read as xarray reads it, and a result lies on the finer grid."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from fields import field
from helpers import cli

import srdata
from srdata import H5EvalDataset, SRDataError

NEAREST = {"model": torch.nn.Upsample(scale_factor=2), "scale": 2}
WHOLE = {"eval": True, "scale": 2, "preset": "espcn"}
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")


def weather(path="a.nc", names=("t", "u"), **options):
    """Two times and three levels of packed values, with a hole."""
    values = 288 + 2 * field(0, 40, 12).reshape(2, 2, 3, 40, 40)[..., :36, :]
    values[..., :4, :6] = np.nan
    dims = "time", "level", "lat", "lon"
    coords = {
        "time": np.array(["2020-01-01", "2020-01-02"], "M8[ns]"),
        "level": ("level", [850, 500, 200], {"units": "hPa"}),
        "lat": ("lat", 60 - np.arange(36.0), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(40) * 2.0, {"units": "degrees_east"}),
    }
    variables = {n: (dims, each, {"units": "K"}) for n, each in zip(names, values, strict=False)}
    packing = {"dtype": "int16", "scale_factor": 1e-4, "add_offset": 288.0, "_FillValue": -32767}
    dataset = xr.Dataset(variables, coords, {"title": "Fronts"})
    dataset.to_netcdf(path, encoding=dict.fromkeys(names, packing), **options)
    return xr.load_dataset(path)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_values_are_unpacked_and_each_time_and_level_is_a_frame(format):
    expected = weather(format=format)
    built = srdata.prepare("a.nc", variable=["u", "t"], range=(280, 300), **WHOLE)
    dataset = H5EvalDataset(built.path)
    assert (len(dataset), built.missing, dataset.locate(4).source) == (6, 6 * 24, "a[4].nc")
    kelvin = dataset.to_units(dataset[4][1])[:, 12:, 12:]
    np.testing.assert_allclose(kelvin, [expected[n][1, 1, 12:, 12:] for n in "ut"], atol=1e-4)


def test_with_several_variables_and_no_choice_they_are_listed():
    weather()
    refused = cli("prepare", "--images-dir", "a.nc", "--range", "auto")
    assert refused.stderr.count("t (time, level, lat, lon), u (time, level, lat, lon)") == 1
    assert cli("evaluate", "a.nc", "--scale=2", "--range=auto", "--variable=u").exit_code == 0
    with pytest.raises(SRDataError, match="no variable rain"):
        srdata.prepare("a.nc", variable="rain")


def test_a_result_keeps_attributes_times_and_levels_on_a_finer_grid():
    old = weather(names=["t"], unlimited_dims=["time"])
    (path,) = srdata.upscale("a.nc", "out", range="auto", **NEAREST).outputs
    new = xr.load_dataset(path)
    assert (new.attrs, new.t.attrs, new.lat.attrs) == (old.attrs, old.t.attrs, old.lat.attrs)
    assert new.time.identical(old.time) and new.level.identical(old.level)
    np.testing.assert_allclose(new.lat, 60.25 - np.arange(72) / 2)
    np.testing.assert_allclose(new.lon, np.arange(80) - 0.5)
    np.testing.assert_allclose(new.t, old.t.values.repeat(2, 2).repeat(2, 3), atol=1e-4)
    rows = srdata.evaluate(path, scale=2, range="auto", save_dir="kept", model=NEAREST["model"])
    again = srdata.evaluate(path, scale=2, range="auto", results_dir="kept/Upsample")
    assert again[1].psnr == pytest.approx(rows[1].psnr, abs=1e-3)


def test_a_curved_grid_is_made_finer_across_the_date_line():
    y, x = np.mgrid[:8, :8]
    lon = ("y", "x"), (176.0 + x + y / 10 + 180) % 360 - 180, {"units": "degrees_east"}
    xr.Dataset({"t": (("y", "x"), field(0, 8)[0])}, {"lon": lon}).to_netcdf("a.nc")
    srdata.upscale("a.nc", "b.nc", model="bicubic", scale=2)
    y, x = np.mgrid[:16, :16] / 2 - 0.25
    np.testing.assert_allclose(xr.load_dataset("b.nc").t.lon % 360, 176 + x + y / 10)


def test_a_straight_grid_is_made_finer_across_the_meridian():
    lon = "lon", (356.0 + np.arange(8)) % 360, {"units": "degrees_east"}
    xr.Dataset({"t": (("lat", "lon"), field(0, 8)[0])}, {"lon": lon}).to_netcdf("a.nc")
    srdata.upscale("a.nc", "b.nc", model="bicubic", scale=2)
    np.testing.assert_allclose(xr.load_dataset("b.nc").lon, 355.75 + np.arange(16) / 2)


def test_the_grid_is_found_wherever_it_lies_and_time_is_never_enlarged():
    old = weather(names=["t"]).drop_encoding().transpose("lon", "lat", "level", "time")
    old.to_netcdf("turned.nc")
    srdata.upscale("turned.nc", "b.nc", range="auto", **NEAREST)
    expected = old.t.values.repeat(2, 0).repeat(2, 1)
    np.testing.assert_allclose(xr.load_dataset("b.nc").t, expected, atol=1e-4)
    old.drop_vars(["lat", "lon"]).to_netcdf("bare.nc")
    with pytest.raises(SRDataError, match="would be enlarged in time"):
        srdata.upscale("bare.nc", "c.nc", model="bicubic", scale=2)


def test_a_result_in_other_units_does_not_claim_those_of_its_input():
    weather(names=["t"])
    srdata.upscale("a.nc", "b.nc", lr_range="273:303", range="0:30", **NEAREST)
    celsius = xr.load_dataset("b.nc").t
    assert 13 < celsius.mean() < 17 and "units" not in celsius.attrs


def test_times_and_levels_are_not_mixed_in_a_clip():
    weather(names=["t"])
    with pytest.raises(SRDataError, match="has 2x3 frames, and a clip runs along only one axis"):
        srdata.prepare("a.nc", range="auto", frames=3, scale=2, preset="espcn")


def test_a_checkpoint_remembers_its_variables():
    weather()
    options = {"variable": "u", "range": "auto", "scale": 2, "preset": "espcn", "patch_size": 5}
    run = srdata.train(srdata.prepare("a.nc", **options).path, steps=2)
    srdata.upscale("a.nc", "b.nc", weights=run.last)
    assert list(xr.load_dataset("b.nc").data_vars) == ["u"]


def test_what_cannot_be_read_or_written_is_refused(monkeypatch):
    weather(names=["t"], format="NETCDF3_CLASSIC")
    Path("cut.nc").write_bytes(Path("a.nc").read_bytes()[:9000])
    with pytest.raises(SRDataError, match="ends before its last value"):
        srdata.prepare("cut.nc", range="auto")
    np.save("a.npy", field()[0])
    with pytest.raises(SRDataError, match="no NetCDF header"):
        srdata.upscale("a.npy", "b.nc", model="bicubic", scale=2)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(SRDataError, match="needs the `netcdf` extra"):
        srdata.prepare("a.nc", range="auto")
