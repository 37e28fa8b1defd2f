import h5py
import numpy as np
import pytest
from helpers import cli
from PIL import Image

import srdata
from srdata import H5PatchDataset
from srdata.inspection.preview import lay_out


def test_a_preview_shows_the_pairs_own_pixels_unsmoothed(patch_file):
    (index,) = srdata.preview(patch_file, "sheet.png", count=1).indices
    lr, hr = ((t[0] * 255).round().numpy() for t in H5PatchDataset(patch_file)[index])
    with Image.open("sheet.png") as image:
        sheet = np.asarray(image)[39:171, 12:, 0]
    np.testing.assert_array_equal(sheet[:, :132], np.kron(lr, np.ones((4, 4))))
    np.testing.assert_array_equal(sheet[:, 136:268], np.kron(hr, np.ones((4, 4))))


def test_dropped_pairs_are_counted_and_can_be_previewed(images, patch_file):
    built = cli("prepare", "--images-dir", images, "-o", "a.h5", "--min-std", 40)
    dropped = srdata.prepare(images, "all.h5").pairs - srdata.info("a.h5").pairs
    assert f"{dropped} flat pairs" in built.stdout
    assert len(srdata.preview("a.h5", "a.png", dropped=True, count=400).indices) == dropped
    refused = cli("preview", patch_file, "--dropped")
    assert (refused.exit_code, "--min-std" in refused.stderr) == (1, True)
    assert cli("preview", "a.h5", "-o", "a.h5").exit_code == 2


def test_a_preview_replaces_a_sheet_but_not_a_photograph(patch_file):
    Image.new("L", (4, 4)).save("a.png")
    assert "--force" in cli("preview", patch_file, "-o", "a.png").stderr
    assert cli("preview", patch_file, "-o", "a.png", "--force").exit_code == 0
    assert cli("preview", patch_file, "-o", "a.png").exit_code == 0


def test_a_chains_sheet_shows_each_epochs_input_with_its_draws(images, monkeypatch):
    sheets = []
    monkeypatch.setattr(
        "srdata.inspection.preview.lay_out",
        lambda *given: sheets.append(given) or lay_out(*given),
    )
    srdata.prepare(images, "a.h5", preset="edsr", scale=2, patch_size=16)
    with pytest.raises(srdata.SRDataError, match="no live chain for --draws"):
        srdata.preview("a.h5", "sheet.png", draws=3)
    (index,) = srdata.preview("a.h5", "sheet.png", count=1, draws=3, degrade="jpeg", seed=4).indices
    _, (label, *draws), columns = sheets[0]
    assert (len(draws), columns) == (3, 4)
    dataset = srdata.H5PatchDataset("a.h5", degrade="jpeg", seed=4)
    for epoch, cell in enumerate(draws):
        dataset.set_epoch(epoch)
        for shown, patch, zoom in zip((cell, label), dataset[index], (16, 8), strict=True):
            pixels = np.asarray(shown.picture)[::zoom, ::zoom].transpose(2, 0, 1)
            np.testing.assert_allclose(pixels, patch * 255, atol=1e-3)
        quality = dataset.locate(index).draws[-1]["jpeg"]["quality"]
        assert cell.caption[-1] == f"jpeg quality {quality}"


@pytest.mark.parametrize(
    ("channels", "shown", "words"),
    [
        (2, [0, 1, 0], "channels 1 and 2 as magenta and green"),
        (4, [0, 1, 2], "channels 1, 2 and 3 of 4 as red, green and blue"),
        (300, [50, 150, 250], "channels 51, 151 and 251 of 300 as red, green and blue"),
    ],
)
def test_a_sheet_says_which_of_many_channels_it_shows(monkeypatch, channels, shown, words):
    sheets = []
    monkeypatch.setattr(
        "srdata.inspection.preview.lay_out",
        lambda *given: sheets.append(given) or lay_out(*given),
    )
    hr = np.random.default_rng(0).integers(0, 256, (1, channels, 140, 140), np.uint8)
    with h5py.File("a.h5", "w") as file:
        file["lr"], file["hr"] = hr[..., ::2, ::2], hr
    srdata.preview("a.h5", "sheet.png")
    ((title, (cell,), _),) = sheets
    assert title.endswith(words)
    np.testing.assert_array_equal(np.asarray(cell.picture)[:, 144:], np.dstack(hr[0, shown]))
