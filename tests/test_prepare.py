import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import cli, command, everything, photo, python, slow_luma, slow_resize, write_images
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning
from srdata.base import parallel


def test_the_main_job_runs_on_the_samples_and_prints_a_line_that_loads_it():
    result = cli("prepare", "--scale", 3)
    assert result.exit_code == 0
    assert "bundled sample" in result.stderr
    names = {}
    exec(result.stdout.splitlines()[-1].strip(), names)
    assert names["dataset"].h5_file == "samples_srcnn_x3.h5"
    # Four images of 512 square, cropped to 510, and one of 600x400, cropped to 600x399.
    assert len(names["dataset"]) == 4 * 35 * 35 + 41 * 27
    assert os.listdir() == ["samples_srcnn_x3.h5"]


@pytest.mark.parametrize(
    ("options", "pairs"),
    [
        ({"preset": "srcnn"}, 21_884),
        ({"preset": "espcn"}, 2_701),
        ({"preset": "fsrcnn"}, 57_869),
        ({"preset": "fsrcnn", "with_aug": True}, 742_280),
        ({"preset": "fsrcnn", "with_aug": True, "scale": 2}, 3_698_808),
    ],
)
def test_t91_gives_the_classic_pair_counts(reference, options, pairs):
    assert srdata.prepare(reference / "T91", **options).pairs == pairs


@settings(max_examples=60)
@given(
    height=st.integers(50, 70),
    width=st.integers(50, 70),
    scale=st.integers(2, 5),
    patch=st.integers(3, 6),
    stride=st.integers(2, 9),
    border=st.integers(0, 1),
    upsampled=st.booleans(),
    factor=st.sampled_from([1, 0.9, 0.7]),
    rotations=st.lists(st.sampled_from([0, 90, 180, 270]), min_size=1, max_size=2, unique=True),
    flip=st.booleans(),
)
def test_every_pair_is_the_aligned_cut_of_the_paper_protocol(
    height, width, scale, patch, stride, border, upsampled, factor, rotations, flip
):
    rgb = photo(height, width)
    Image.fromarray(rgb).save("one.png")
    geometry = {"patch_size": patch, "stride": stride, "label_border": border}
    augmentation = {"aug_factors": [factor], "aug_rotations": rotations, "aug_flip": flip}
    common = {"scale": scale, "preset": "srcnn" if upsampled else "fsrcnn", "dtype": "float32"}
    srdata.prepare("one.png", "out.h5", **common, **geometry, **augmentation)
    rows, columns = (int(side * factor) // scale * scale for side in (height, width))
    unrounded = slow_resize(slow_luma(rgb), factor, (rows, columns))
    hr = np.floor(unrounded + 0.5)
    lr = slow_resize(hr, 1 / scale)
    lr, ratio = (slow_resize(lr, scale), 1) if upsampled else (lr, scale)
    label = patch * ratio - 2 * border
    expected = [
        [
            np.rot90(cut, degrees // 90)[:, ::mirror]
            for cut in (
                lr[y : y + patch, x : x + patch],
                unrounded[y * ratio + border :, x * ratio + border :][:label, :label],
            )
        ]
        for mirror in ([1, -1] if flip else [1])
        for degrees in rotations
        for y in range(0, lr.shape[0] - patch + 1, stride)
        for x in range(0, lr.shape[1] - patch + 1, stride)
    ]
    inputs, labels = (t[:, 0].numpy() * 255 for t in everything(H5PatchDataset("out.h5")))
    # After a factor, a value within 1e-4 of a half may round either way.
    np.testing.assert_allclose(inputs, [e[0] for e in expected], atol=0.001 if factor == 1 else 0.3)
    np.testing.assert_allclose(labels, [e[1] for e in expected], atol=0.501)
    np.testing.assert_allclose(labels, labels.round(), atol=1e-4)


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


def test_rgb_lr_is_the_eight_bit_resize_and_vdsr_holds_each_scale(images):
    srdata.prepare(images, "rgb.h5", preset="edsr", eval=True)
    lr, hr = ((t * 255).round().permute(1, 2, 0).numpy() for t in H5EvalDataset("rgb.h5")[0])
    np.testing.assert_array_equal(hr, photo(69, 90))
    np.testing.assert_array_equal(lr, srdata.imresize(photo(69, 90), 1 / 3))
    assert (
        cli("prepare", "--images-dir", images, "--preset", "vdsr", "--scale", 2, 4).exit_code == 0
    )
    mixed = H5PatchDataset("photos_vdsr_x2-4.h5")
    for scale in (2, 4):
        alone = H5PatchDataset(srdata.prepare(images, preset="vdsr", scale=scale).path)
        ours = [mixed[i][0].tolist() for i in range(len(mixed)) if mixed.locate(i).scale == scale]
        assert ours == everything(alone)[0].tolist()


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


@pytest.mark.parametrize(
    "flags",
    [
        "--scale 1",
        "--scale 2 3",
        "--stride 0",
        "--patch-size -1",
        "--jobs 0",
        "--label-border 17",
        "--aug-factors 1,1.5",
        "--aug-rotations 45",
        "--blur 2:1",
        "--noise much",
        "--noise nan",
        "--jpeg 101",
        "--shard 2/2",
        "--shard 1",
        "--compat --preset edsr",
        "--compat --noise 1",
        "--compat --layout compact",
        "--white-level 0",
        "--max-pixels 0",
    ],
)
def test_bad_usage_exits_with_two_and_names_the_flag(flags):
    result = cli("prepare", *flags.split())
    assert result.exit_code == 2
    assert flags.split()[0] in result.stderr.split("Error:")[1]
    assert not os.listdir()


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


def test_info_reports_the_file(patch_file):
    facts = json.loads(cli("info", patch_file, "--json").stdout)
    assert facts["pairs"] == len(H5PatchDataset(patch_file))
    assert facts["lr_shape"] == facts["hr_shape"] == [1, 33, 33]
    assert facts["content_id"] in cli("info", patch_file).stdout


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run(command("prepare"), stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert b"1/5" in shown


def test_light_commands_never_import_torch():
    code = """
import sys
from srdata.cli import main
for line in ("--help", "prepare -o a.h5", "info a.h5", "verify a.h5", "evaluate --scale 2"):
    main(line.split(), standalone_mode=False)
print("loaded:", {"torch", "numba"} & set(sys.modules))
"""
    assert python(code).endswith("loaded: set()\n")


def test_work_in_flight_is_bounded_by_pixels_on_many_cores():
    lock, begun, most = threading.Lock(), set(), 0

    def work(item):
        nonlocal most
        with lock:
            begun.add(item)
            most = max(most, len(begun))
        time.sleep(0.01)
        return item

    order = []
    for item in parallel.ordered_map(work, range(30), 64, lambda item: 50_000_000):
        with lock:
            begun.remove(item)
        order.append(item)
    assert order == list(range(30))
    assert most <= 2


@pytest.mark.parametrize(
    ("line", "flag"), [("prepare photos", "--images-dir"), ("audit a --against b c", "--against")]
)
def test_a_stray_path_is_told_its_option(line, flag):
    result = cli(*line.split())
    assert (result.exit_code, f"Put {flag} before" in result.stderr) == (2, True)


def test_an_output_folder_gets_the_default_name(images):
    line = ["prepare", "--images-dir", images, "-o", "out/", "--resume"]
    assert cli(*line).stdout.startswith("Wrote out/photos_srcnn_x3.h5")
    assert cli(*line).stdout.startswith("Already built")
