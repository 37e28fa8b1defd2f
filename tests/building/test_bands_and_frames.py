"""Any number of bands as channels, and the slices of a stack as sources."""

import nibabel
import numpy as np
import pytest
import tifffile
from arrays import put_arrays, textured
from helpers import everything, joined, slow_resize

import srdata
from srdata import H5PatchDataset, PatchLoader, SRDataError
from srdata.loading import fetcher, gpu

WHOLE = {"preset": "fsrcnn", "scale": 2, "patch_size": 24, "range": "270:300"}


def kelvin(path):
    dataset = H5PatchDataset(path)
    return [dataset.to_units(side).numpy() for side in everything(dataset)]


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 13, 224])
def test_every_band_is_a_channel_with_no_colour_or_alpha(bands):
    image = textured(48, 48, 275, 295, bands=bands)
    srdata.prepare(put_arrays("in", image), "a.h5", color="bands", axes="YXC", **WHOLE)
    lr, hr = kelvin("a.h5")
    np.testing.assert_allclose(hr[0], image.transpose(2, 0, 1), atol=3e-4)
    np.testing.assert_allclose(lr[0, -1], slow_resize(image[..., -1], 1 / 2), atol=6e-4)
    assert srdata.check(H5PatchDataset("a.h5")).hr_shape == (bands, 48, 48)
    assert srdata.verify("a.h5").ok


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_chosen_bands_come_in_the_order_given(planar):
    image = textured(48, 48, bands=5)
    stored = image if planar == "contig" else image.transpose(2, 0, 1)
    tifffile.imwrite("a.tif", stored, photometric="minisblack", planarconfig=planar)
    srdata.prepare("a.tif", "a.h5", color="bands", bands="4,3,2", **WHOLE)
    np.testing.assert_allclose(kelvin("a.h5")[1][0], image.T[[3, 2, 1]].swapaxes(1, 2), atol=3e-4)
    with pytest.raises(SRDataError, match=r"5 bands.*band 6"):
        srdata.prepare("a.tif", color="bands", bands=[6], **WHOLE)


def test_an_image_with_other_bands_than_the_rest_is_named():
    put_arrays("in", *(textured(48, 48, bands=bands) for bands in (5, 5, 6)))
    with pytest.raises(SRDataError, match=r"2.npy.*6 bands.*--bands"):
        srdata.prepare("in", color="bands", axes="YXC", **WHOLE)


def test_more_bands_than_the_limit_are_refused():
    put_arrays("in", np.zeros((8, 8, 513), np.uint8))
    with pytest.raises(SRDataError, match="512"):
        srdata.prepare("in", color="bands", axes="YXC")


@pytest.mark.parametrize("path", ["numba", "numpy", "resident", "streamed", "window", "classic"])
def test_many_bands_are_the_same_through_every_way_of_loading(path, monkeypatch):
    put_arrays("in", textured(48, 60, bands=7), textured(55, 48, bands=7, number=3))
    options = WHOLE | {"patch_size": 9, "color": "bands", "axes": "YXC", "aug_rotations": [0, 90]}
    srdata.prepare("in", "a.h5", **options)
    expected, loading = everything(H5PatchDataset("a.h5")), {}
    if path == "numpy":
        monkeypatch.setenv("SRDATA_NO_NUMBA", "1")
    if path in ("resident", "streamed"):
        monkeypatch.setattr(fetcher, "CUTTING_DEVICES", ("cpu",))
        monkeypatch.setattr(gpu, "room_on", lambda _: 10**9 if path == "resident" else 99)
        loading = {"device": "cpu"}
    if path == "window":
        loading = {"memory": "1MB"}
    if path == "classic":
        srdata.prepare("in", "a.h5", layout="classic", **options)
    got = joined(PatchLoader(H5PatchDataset("a.h5"), 32, **loading))
    assert expected[1].shape[1:] == (7, 18, 18)
    for ours, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=1e-6 * (path == "classic"))


def volume(number=0):
    return np.stack([textured(48, 48, number=number + z) for z in range(6)])


def test_a_tiff_an_array_and_a_nifti_of_one_volume_give_its_slices():
    tifffile.imwrite("a.tif", volume(), photometric="minisblack")
    np.save("a.npy", volume().transpose(1, 2, 0))
    nibabel.save(nibabel.Nifti1Image(volume().T, np.eye(4)), "a.nii.gz")
    for name, axes in (("a.tif", None), ("a.npy", "YXZ"), ("a.nii.gz", "XYZ")):
        result = srdata.prepare(name, "a.h5", all_frames=True, axes=axes, **WHOLE)
        np.testing.assert_allclose(kelvin("a.h5")[1][:, 0], volume(), atol=3e-4)
        assert result.sources == 6
    assert H5PatchDataset("a.h5").locate(5).source == "a[5].nii.gz"


@pytest.mark.parametrize("seed", range(4))
def test_a_split_keeps_the_slices_of_a_file_together(seed):
    put_arrays("in", *(volume(10 * number) for number in range(3)))
    srdata.prepare("in", "a.h5", all_frames=True, axes="ZYX", **WHOLE)
    halves = H5PatchDataset("a.h5").split(0.6, seed=seed)
    first, second = ({h.locate(i).source.split("[")[0] for i in range(len(h))} for h in halves)
    assert (len(first), len(second), first & second) == (2, 1, set())


def test_a_single_stack_says_why_it_cannot_be_split():
    srdata.prepare(put_arrays("in", volume()), "a.h5", all_frames=True, axes="ZYX", **WHOLE)
    with pytest.raises(SRDataError, match="slices of one file"):
        H5PatchDataset("a.h5").split(0.5)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "--axes"),
        ({"color": "bands"}, "--axes"),
        ({"all_frames": True}, "--axes"),
        ({"axes": "ZYX"}, "--all-frames"),
        ({"axes": "ZCYX"}, "one letter for each axis"),
    ],
)
def test_an_array_is_never_guessed_at_and_the_option_that_reads_it_is_named(options, advice):
    with pytest.raises(SRDataError, match=advice):
        srdata.prepare(put_arrays("in", volume()), **WHOLE, **options)


def test_bands_are_not_left_out_unasked():
    with pytest.raises(srdata.SRDataError, match=r"has 6 bands.*--color bands"):
        srdata.prepare(put_arrays("in", volume()), axes="CYX", **WHOLE)


def test_audit_finds_a_copied_field():
    put_arrays("train", textured(90, 90), textured(90, 90, number=4))
    put_arrays("test", textured(90, 90, number=4))
    found = srdata.audit("train", against="test", range="270:300")
    assert (len(found.leaks), found.unreadable) == (1, [])
