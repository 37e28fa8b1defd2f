"""Other tools' files of any number of channels, through everything that reads them."""

import h5py
import numpy as np
import pytest
import torch
from helpers import cli, everything, joined
from torch.utils.data import DataLoader

import srdata
from srdata import H5EvalDataset, H5PatchDataset, PatchLoader, SRDataError


def noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def write(lr, hr, last=False, **attributes):
    """``lr`` and ``hr`` are arrays (N, C, H, W), or lists of whole images."""
    with h5py.File("a.h5", "w") as file:
        file.attrs.update(attributes)
        for key, side in (("lr", lr), ("hr", hr)):
            whole = isinstance(side, list)
            arrays = {f"{key}/{n}": each for n, each in enumerate(side)} if whole else {key: side}
            for name, array in arrays.items():
                file[name] = np.moveaxis(array, -3, -1) if last else array
    return "a.h5"


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("ratio", [1, 2])
@pytest.mark.parametrize("channels", [2, 4, 13, 200, 512])
def test_every_way_of_reading_gives_the_stored_channels(channels, ratio, last):
    lr, hr = noise(6, channels, 8, 8), 1 - noise(6, channels, 8 * ratio, 8 * ratio)
    dataset = H5PatchDataset(write(lr, hr, last))
    for read in (
        everything(dataset),
        joined(DataLoader(dataset, 4)),
        joined(PatchLoader(dataset, 4)),
    ):
        np.testing.assert_array_equal(read[0], lr)
        np.testing.assert_array_equal(read[1], hr)
    _, labels = joined(PatchLoader(dataset, 4, shuffle=True, memory="64MB"))
    assert sorted(each.numpy().tobytes() for each in labels) == sorted(h.tobytes() for h in hr)
    found = srdata.info("a.h5")
    assert (found.hr_shape, found.axes) == (hr.shape[1:], "NHWC" if last else "NCHW")
    assert srdata.check(dataset, torch.nn.Upsample(scale_factor=ratio)).lr_shape == lr.shape[1:]
    assert cli("info", "a.h5").exit_code == cli("verify", "a.h5").exit_code == 0


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shape", [(2, 8, 8, 8), (2, 13, 8, 10)])
def test_axes_that_cannot_be_told_are_asked_for_and_kept_by_an_export(shape, last):
    lr, hr = noise(*shape), 1 - noise(*shape)
    with pytest.raises(SRDataError, match=r'first or last.*attrs\["axes"\]'):
        H5PatchDataset(write(lr, hr, last))
    write(lr, hr, last, axes="HWC" if last else "NCHW")
    srdata.export("a.h5", "b.h5")
    for path in ("a.h5", "b.h5"):
        np.testing.assert_allclose(everything(H5PatchDataset(path))[1], hr, atol=1e-6)
    with h5py.File("b.h5") as file:
        np.testing.assert_allclose(file["lr"], lr * 255, atol=1e-4)
    assert cli("verify", "b.h5").exit_code == 0


@pytest.mark.parametrize("last", [False, True])
def test_whole_images_have_their_channels_where_all_agree(last):
    images = [noise(13, 13, 20), noise(13, 24, 18)]
    dataset = H5EvalDataset(write(images, images, last))
    for index, image in enumerate(images):
        np.testing.assert_array_equal(dataset[index][1], image)


@pytest.mark.parametrize(
    ("lr", "hr"), [((13, 8, 8), (4, 8, 8)), ((8, 8, 3), (8, 8, 1)), ((513, 2, 2), (513, 4, 4))]
)
def test_unequal_or_too_many_channels_are_not_taken_for_a_side(lr, hr):
    with pytest.raises(SRDataError, match="same 1 to 512 channels"):
        H5PatchDataset(write(noise(2, *lr), noise(2, *hr)))
