import os
import time
from pathlib import Path

import h5py
import pytest
from helpers import cli, photo, write_images
from PIL import Image

import srdata
from srdata import H5PatchDataset, SRDataError, SRDataWarning


@pytest.mark.parametrize(
    ("options", "lr", "hr"),
    [
        ({"preset": "srcnn"}, (1, 33, 33), (1, 33, 33)),
        ({"preset": "fsrcnn", "scale": 2}, (1, 10, 10), (1, 20, 20)),
        ({"preset": "fsrcnn", "scale": 7}, (1, 6, 6), (1, 42, 42)),
        ({"preset": "espcn"}, (1, 17, 17), (1, 51, 51)),
        ({"preset": "vdsr", "scale": [2, 3, 4]}, (1, 41, 41), (1, 41, 41)),
        ({"preset": "edsr", "scale": 2}, (3, 48, 48), (3, 96, 96)),
        ({"preset": "edsr", "scale": 2, "color": "y"}, (1, 48, 48), (1, 96, 96)),
        ({"color": "rgb", "label_border": 6}, (3, 33, 33), (3, 21, 21)),
    ],
)
def test_presets_have_their_shapes_and_a_dry_run_foresees_the_file(options, lr, hr):
    write_images("in", [(200, 170), (130, 140), (20, 20)])
    dry = srdata.prepare("in", "out.h5", dry_run=True, with_aug=True, **options)
    assert os.listdir() == ["in"]
    built = srdata.prepare("in", "out.h5", with_aug=True, **options)
    assert [t.shape for t in H5PatchDataset("out.h5")[-1]] == [lr, hr]
    assert (dry.pairs, dry.lr_shape, dry.hr_shape) == (built.pairs, lr, hr)
    assert dry.too_small == built.too_small
    assert dry.size == pytest.approx(os.path.getsize("out.h5"), rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["compact", "classic"])
def test_bytes_depend_on_neither_threads_nor_the_clock(images, layout):
    options = {"layout": layout, "eval": True, "noise": "1:9", "jpeg": "40:90"}
    srdata.prepare(images, "a.h5", jobs=1, **options)
    time.sleep(1.05)
    srdata.prepare(images, "b.h5", jobs=5, **options)
    assert Path("a.h5").read_bytes() == Path("b.h5").read_bytes()
    with h5py.File("a.h5") as file:
        assert file.id.get_create_plist().get_version()[0] <= 2  # A superblock that 1.8 reads.


def test_content_id_follows_recipe_and_pixels_alone():
    for folder, name in (("a", "one.png"), ("b", "other.bmp")):
        os.mkdir(folder)
        Image.fromarray(photo(40, 40)).save(f"{folder}/{name}")
    first = srdata.prepare("a", noise=3).content_id
    assert srdata.prepare("b", noise=3).content_id == first
    assert srdata.prepare("a", noise=3, stride=5).content_id != first
    Image.fromarray(photo(40, 40, 1)).save("a/one.png")
    assert srdata.prepare("a", noise=3).content_id != first


@pytest.mark.parametrize(
    ("folder", "message"),
    [("typo", "typo does not exist"), ("empty", "No images found in empty"), ("tiny", "too small")],
)
def test_a_build_with_nothing_to_write_keeps_the_previous_file(patch_file, folder, message):
    os.mkdir("empty")
    write_images("tiny", [(32, 90)])
    Path("out.h5").write_bytes(patch_file.read_bytes())
    result = cli("prepare", "--images-dir", folder, "-o", "out.h5")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert Path("out.h5").read_bytes() == patch_file.read_bytes()
    assert sorted(os.listdir()) == ["empty", "out.h5", "tiny"]


def test_the_function_prints_nothing_and_rejects_a_misspelt_option(images, capfd):
    calls = []
    result = srdata.prepare(images, with_aug=True, progress=lambda *call: calls.append(call))
    assert result.path == "photos_srcnn_x3_aug.h5"
    assert calls == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert capfd.readouterr() == ("", "")
    with pytest.raises(TypeError, match="patchsize"):
        srdata.prepare(images, patchsize=5)
    with pytest.raises(SRDataError, match="--preset must be one of"):
        srdata.prepare(images, preset="SRGAN")
    with pytest.warns(SRDataWarning, match="--with-aug did nothing"):
        assert srdata.prepare(images, eval=True, with_aug=True).pairs == 4


def test_an_output_folder_gets_the_default_name(images):
    line = ["prepare", "--images-dir", images, "-o", "out/", "--resume"]
    assert cli(*line).stdout.startswith(f"Wrote out{os.sep}photos_srcnn_x3.h5")
    assert cli(*line).stdout.startswith("Already built")


def test_a_warning_points_at_the_callers_line(images):
    with pytest.warns(SRDataWarning) as caught:
        srdata.prepare(images, eval=True, with_aug=True)
    assert [warning.filename for warning in caught] == [__file__]
