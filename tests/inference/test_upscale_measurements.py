import tracemalloc

import numpy as np
import pytest
import torch
from measured_networks import bands_of, blocks, brighter, field, twice

import srdata
from srdata import SRDataError, SRDataWarning

BICUBIC = {"model": "bicubic", "scale": 2}


@pytest.mark.parametrize(
    ("dtype", "low", "high", "options", "gain"),
    [
        ("u2", 100, 3000, {"range": (0, 4000)}, 400),
        ("f4", 270, 300, {"range": "260:310"}, 5),
        ("i2", -900, 700, {"range": (-1000, 1000)}, 200),
        ("i4", 100, 3000, {"white_level": 4000}, 400),
    ],
)
def test_type_and_units_come_back(dtype, low, high, options, gain):
    image = field(low, high).astype(dtype)
    large = srdata.upscale(image, tile=7, **brighter(), **options)
    assert large.dtype == dtype
    np.testing.assert_allclose(large, twice(image) + gain, atol=1e-3 if dtype == "f4" else 0.501)


@pytest.mark.parametrize("options", [{}, {"range": "auto"}])
def test_plain_bicubic_needs_no_range_and_stays_within_the_type(options):
    image = np.where(bands_of(7, -1, 1) > 0, 32760, -32760).astype("i2")
    large = srdata.upscale(torch.from_numpy(image), **BICUBIC, **options)
    assert large.dtype == torch.int16
    np.testing.assert_allclose(large, twice(image).clip(-32768, 32767), atol=0.501)


def test_values_past_the_range_survive_with_a_warning():
    image = field(-10, 30)
    with pytest.warns(SRDataWarning, match="outside the range 270:300"):
        large = srdata.upscale(image, range=(270, 300), **brighter())
    np.testing.assert_allclose(large, twice(image) + 3, atol=1e-4)


def test_an_automatic_range_is_one_for_the_whole_batch():
    batch = np.stack([field(0, 10), field(90, 100)])[:, None]
    large = srdata.upscale(torch.from_numpy(batch), range="auto", **brighter())
    np.testing.assert_allclose(large, twice(batch) + 10, atol=0.02)


@pytest.mark.parametrize("channels", [1, 2])
def test_other_bands_get_bicubic_and_the_order_is_the_inputs(channels):
    image = bands_of(5, 10, 80)
    options = {"bands": [4, 2], "range": "0:100,0:200", "axes": "CYX"}
    with pytest.warns(SRDataWarning, match="by bicubic: 1, 3, 5"):
        large = srdata.upscale(image, **options, **brighter(channels))
    gains = np.array([0, 20, 0, 10, 0])[:, None, None]
    np.testing.assert_allclose(large, twice(image) + gains, atol=1e-4)


@pytest.mark.parametrize(("bands", "channels", "gain"), [(3, 1, 10 * 255 / 219), (1, 3, 10)])
def test_rgb_goes_through_luma_and_grey_through_rgb(bands, channels, gain):
    image = bands_of(bands, 210, 280)
    large = srdata.upscale(torch.from_numpy(image), range="200:300", **brighter(channels))
    np.testing.assert_allclose(large, twice(image) + gain, atol=1e-3)


@pytest.mark.parametrize(("dtype", "mark"), [("f4", np.nan), ("f8", np.inf), ("i2", -9999)])
def test_holes_stay_in_their_own_band_and_pollute_nothing(dtype, mark):
    image = np.stack([np.full((20, 24), 300), np.full((20, 24), 500)]).astype(dtype)
    image[0, 3:15, :9] = image[1, 12:, 6:20] = mark
    options = {"range": (0, 1000), "nodata": mark, "axes": "CYX", "tile": 8}
    large = srdata.upscale(image, **options, **brighter(2))
    complete = np.isin(image, (300, 500)).all(axis=0)
    np.testing.assert_allclose(large, blocks(image + 100 * complete), atol=1e-3)


@pytest.mark.parametrize("white", [1, 255])
def test_nan_in_an_ordinary_array_is_a_hole(white):
    image = np.full((9, 9), white / 2)
    image[4, 4] = np.nan
    np.testing.assert_allclose(
        srdata.upscale(image, **brighter()), blocks(image + white / 10), 1e-6
    )


def test_a_valid_result_never_lands_on_the_no_data_value():
    image = np.where(field(-1, 1) > 0, 3000, 1).astype("u2")
    image[0, 0] = 0
    assert (twice(image) < 0).sum() > 20
    np.testing.assert_array_equal(
        srdata.upscale(image, nodata=0, **BICUBIC) == 0, blocks(image == 0)
    )


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.ones((6, 20, 24)), {"range": (0, 2), **brighter()}, "--axes"),
        (np.ones((3, 20, 24)), {"all_frames": True, **brighter()}, "--axes"),
        (np.ones((20, 24, 6)), brighter(4), "gives 6 bands.*takes 4.*--bands"),
        (field(270, 300) * 10, brighter(), "range="),
        (np.where(np.eye(9), -9999, field(0, 9, (9, 9))), BICUBIC, "--nodata -9999"),
        (np.dstack([np.eye(9), np.eye(9) * -9999]), {"bands": 1, **brighter()}, "--nodata -9999"),
        (np.ones((9, 9)), {"weights": "a.pt", **BICUBIC}, "Leave out --weights"),
    ],
)
def test_what_would_be_misread_is_refused(image, options, message):
    with pytest.raises(SRDataError, match=message):
        srdata.upscale(image, **options)


@pytest.mark.slow
def test_memory_beyond_the_result_is_less_than_a_band_of_floats():
    image = np.dstack(list(bands_of(2, 100, 3000, (900, 900)))).astype("u2")
    tracemalloc.start()
    try:
        large = srdata.upscale(image, range=(0, 4000), bands=(1, 2), tile=128, **brighter(2))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - large.nbytes < 1800 * 1800 * 4
