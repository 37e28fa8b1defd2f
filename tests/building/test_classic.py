import os
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import DATA, cli, everything, photo, same, write_images
from PIL import Image

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning


def arrays(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda k, v: found.update({k: v[()]} if hasattr(v, "shape") else {}))
    return {key: (value.dtype, value.shape, value.tobytes()) for key, value in found.items()}


@pytest.mark.parametrize(
    "name",
    ["srcnn_x3", "srcnn_x3_eval", "fsrcnn_x3", "fsrcnn_x3_eval", "fsrcnn_x4_aug", "espcn_x3"],
)
def test_compat_reproduces_the_classic_scripts_bit_for_bit(reference, name):
    preset, scale, *more = name.split("_")
    flags = [{"eval": "--eval", "aug": "--with-aug"}[word] for word in more]
    flags += ["--images-dir", reference / "classic/images", "--preset", preset, "--scale", scale[1]]
    result = cli("prepare", "--compat", *flags)
    (line,) = result.stderr.splitlines()
    assert "not comparable with the papers" in line
    theirs = reference / "classic" / f"{name}.h5"
    assert arrays(f"images_{name}.h5") == arrays(theirs)
    assert srdata.verify(theirs).ok


def test_compat_keeps_the_typo_and_says_where_it_misreads():
    Image.new("RGB", (40, 40), (200, 100, 50)).save("plain.png")
    with pytest.warns(SRDataWarning, match="not comparable"):
        srdata.prepare("plain.png", "a.h5", compat=True)
    with h5py.File("a.h5") as file:
        assert file["hr"][0, 0, 0] == pytest.approx(16 + (12947.6 + 12905.7 + 1253.2) / 256)
    for name, note in (("exif6.jpg", "is misread"), ("grey16.png", "scaled to 8 bits")):
        result = cli("prepare", "--compat", "--images-dir", DATA / "awkward/images" / name)
        assert (result.exit_code, note in result.stderr) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["srcnn", "fsrcnn", "espcn", "vdsr", "edsr"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_compact_to_classic_gives_the_same_tensors(preset, dtype):
    write_images("in", [(110, 100), (100, 120)])
    options = {"preset": preset, "scale": 2, "dtype": dtype, "aug_rotations": [0, 90]}
    expected = everything(H5PatchDataset(srdata.prepare("in", "a.h5", **options).path))
    srdata.export("a.h5", "exported.h5", to="classic")
    srdata.prepare("in", "direct.h5", layout="classic", **options)
    assert Path("exported.h5").read_bytes() == Path("direct.h5").read_bytes()
    assert same(everything(H5PatchDataset("direct.h5")), expected)
    with h5py.File("direct.h5") as file:
        assert (list(file), file["lr"].dtype) == (["hr", "lr"], np.float32)
        np.testing.assert_array_equal(file["hr"][()] / 255.0, expected[1].squeeze(1))


def test_a_dark_classic_file_of_ours_is_not_taken_for_zero_to_one():
    Image.new("L", (40, 40), 1).save("dark.png")
    srdata.prepare("dark.png", "a.h5", layout="classic")
    assert H5PatchDataset("a.h5")[0][1].max() == np.float32(1 / 255)


@pytest.mark.slow
def test_a_classic_file_can_record_thousands_of_sources():
    os.mkdir("in")
    for number in range(700):
        Image.new("L", (6, 6), 100).save(f"in/{number:03d}.bmp")
    srdata.prepare("in", "a.h5", layout="classic", eval=True)
    assert len(H5EvalDataset("a.h5")) == 700
    assert srdata.verify("a.h5").ok


def test_caffe_export_is_nchw_from_zero_to_one(patch_file, eval_file):
    assert cli("export", patch_file, "-o", "a.h5", "--to", "caffe").exit_code == 0
    with h5py.File("a.h5") as file:
        np.testing.assert_array_equal(file["label"], everything(H5PatchDataset(patch_file))[1])
    with pytest.raises(SRDataError, match="only patches"):
        srdata.export(eval_file, "b.h5", to="caffe")
    with pytest.raises(SRDataError, match="also an input"):
        srdata.export("a.h5", "a.h5")


def test_image_export_writes_paired_pngs_that_neither_escape_nor_collide(images):
    names = ["../../up.png", "/abs.png", "a/b.png", "a_b.png", "A_B.jpg", "a_b_2.png", "nul.png"]
    with zipfile.ZipFile("odd.zip", "w") as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), (images / "img00.png").read_bytes())
    srdata.prepare("odd.zip", "a.h5", preset="edsr", patch_size=8)
    assert srdata.export("a.h5", "deep/er/out", to="images").pairs == len(names)
    written = list(Path().rglob("*.png"))
    assert {path.parent.as_posix() for path in written} == {"deep/er/out/HR", "deep/er/out/LR"}
    assert len({str(path).lower() for path in written}) == 2 * len(names)
    for name in os.listdir("deep/er/out/HR"):
        hr, lr = (np.asarray(Image.open(f"deep/er/out/{side}/{name}")) for side in ("HR", "LR"))
        np.testing.assert_array_equal(hr, photo(69, 90))
        np.testing.assert_array_equal(lr, srdata.imresize(hr, 1 / 3))
    with pytest.raises(SRDataError, match="exists already"):
        srdata.export("a.h5", "deep/er/out", to="images")


@pytest.mark.parametrize("color", ["y", "rgb"])
def test_exported_deep_images_build_the_same_pairs_again(color):
    shutil.copy(DATA / "awkward/images/rgb16.png", ".")
    options = {"preset": "fsrcnn", "color": color}
    srdata.prepare("rgb16.png", "a.h5", **options)
    srdata.export("a.h5", "out", to="images")
    srdata.prepare("out/HR", "b.h5", lr_dir="out/LR", **options)
    assert same(everything(H5PatchDataset("a.h5")), everything(H5PatchDataset("b.h5")))
