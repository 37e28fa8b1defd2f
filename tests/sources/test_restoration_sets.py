"""Sets for rain, haze, darkness and real noise, whose names have no usual tag."""

import re
import shlex
from functools import partial

import numpy as np
import pytest
from helpers import SAMPLES, cli, put_image
from PIL import Image

import srdata
from srdata import SRDataError, SRDataWarning, imresize

pytestmark = pytest.mark.filterwarnings("ignore:Inferred")
NUMBERS = (1, 2, 3, 4)


def clean(number):
    (path,) = SAMPLES.glob(f"*/{('astronaut', 'chelsea', 'coffee')[number % 3]}.png")
    with Image.open(path) as image:
        return np.asarray(image)[30:, 60 + 30 * number :][:144, :168]


def as_picture(values):
    return values.round().clip(0, 255).astype(np.uint8)


def noisy(pixels, seed=0):
    return as_picture(np.random.default_rng(seed).normal(pixels, 10))


def rainy(pixels, seed=0):
    drops = np.random.default_rng(seed).random((18, 168, 1)) < 0.03
    return as_picture(pixels + 90.0 * drops.repeat(8, axis=0))


def hazy(pixels, depth=1.0):
    clear = np.exp(-depth * np.linspace(1.4, 0.4, len(pixels)))[:, None, None]
    return as_picture(pixels * clear + 235 * (1 - clear))


def dark(pixels):
    return as_picture(30 * (pixels / 255) ** 1.5)


def small(pixels):
    return imresize(pixels, 1 / 4)


def write(path, damage=np.asarray):
    for number in NUMBERS:
        put_image(path.format(n=number), damage(clean(number)))


def scored(*sets, **options):
    return [each.image for each in srdata.evaluate(*sets, **options)[-1].per_image]


@pytest.mark.parametrize(
    ("truth", "degraded", "damage"),
    [
        ("norain-{n}.png", "rain-{n}.png", rainy),
        ("clear/{n}.png", "hazy/{n}_1_0.6.png", hazy),
        ("Normal/normal{n:05}.png", "Low/low{n:05}.png", dark),
        ("{n}.png", "{n}_sigma25.png", lambda pixels: noisy(noisy(pixels), 1)),
        ("{n}.png", "{n}_{n}.png", hazy),
        ("{n}_tripod.png", "{n}_handheld.png", noisy),
    ],
)
def test_versions_that_no_word_ranks_are_refused_with_a_pattern_for_each(truth, degraded, damage):
    write(f"set/{truth}"), write(f"set/{degraded}", damage)
    with pytest.raises(SRDataError, match="not plain which") as refusal:
        srdata.evaluate("set", scale=4)
    choices = re.findall(r"\n  (--include .*') for 4 images", str(refusal.value))
    options = (
        dict(zip(("include", "exclude"), shlex.split(c)[1::2], strict=False)) for c in choices
    )
    found = [scored("set", scale=4, **each) for each in options]
    assert sorted(found) == sorted([p.format(n=n) for n in NUMBERS] for p in (truth, degraded))


@pytest.mark.parametrize(
    ("truth", "others"),
    [
        ("camera_{n}_mean.png", {"camera_{n}_real.png": noisy}),
        ("i_{n}_SRF_4_HR_GT.png", {f"i_{{n}}_SRF_4_HR_GT_scale_{s}.png": noisy for s in "234"}),
        ("4/c_{n}_HR.png", {"4/c_{n}_LR4.png": small, "2/c_{n}_HR.png": np.asarray}),
    ],
)
def test_one_word_says_which_pattern_is_the_truth(truth, others):
    write(f"set/{truth}")
    for path, damage in others.items():
        write(f"set/{path}", damage)
    if "2/c_{n}_HR.png" in others:
        write("set/2/c_{n}_LR2.png", lambda pixels: imresize(pixels, 1 / 2))
    with pytest.warns(SRDataWarning, match="Used only the ground truth"):
        assert scored("set", scale=4) == [truth.format(n=n) for n in NUMBERS]


@pytest.mark.filterwarnings("ignore:Used only the ground truth")
def test_a_folder_of_several_scales_gives_the_pairs_of_one():
    for scale in (2, 4):
        write(f"set/{scale}/c_{{n}}_HR.png")
        write(f"set/{scale}/c_{{n}}_LR{scale}.png", lambda pixels, s=scale: imresize(pixels, 1 / s))
    assert scored("set", lr_dir="set", scale=4) == [f"4/c_{n}_HR.png" for n in NUMBERS]


def test_thick_haze_of_several_depths_is_paired_and_not_taken_for_a_shift():
    write("clear/{n}.png")
    for version, depth in enumerate((0.4, 0.8, 1.6), 1):
        write(f"hazy/{{n}}_{version}_{depth}.png", lambda pixels, d=depth: hazy(pixels, d))
    built = srdata.prepare("clear", lr_dir="hazy", scale=1, preset="edsr", eval=True)
    dataset = srdata.H5EvalDataset(built.path)
    assert len(dataset) == 12
    lr, hr = ((side * 255).round().permute(1, 2, 0).numpy() for side in dataset[5])
    assert np.array_equal(hr, clean(2)) and np.array_equal(lr, hazy(clean(2), 1.6))


def test_numbers_with_and_without_a_decimal_point_are_one_kind_of_input():
    write("clear/{n:04}.png")
    for light in ("0.85", "1"):
        write(f"hazy/{{n:04}}_{light}_0.04.png", hazy)
    assert len(scored("clear", lr_dir="hazy", scale=1)) == 8


def test_numbered_inputs_pair_with_a_truth_that_has_one_of_their_numbers():
    write("gt/scene{n}-C-000.png")
    for seed in range(3):
        write(f"in/scene{{n}}-R-00{seed}.png", partial(rainy, seed=seed))
    assert srdata.prepare("gt", lr_dir="in", scale=1, eval=True).pairs == 3 * len(NUMBERS)


def test_folders_of_different_noise_levels_are_not_pooled():
    write("clean/{n}.png"), write("in/noisy25/{n}.png", noisy), write("in/noisy50/{n}.png", noisy)
    with pytest.raises(SRDataError, match="several kinds"):
        srdata.evaluate("clean", lr_dir="in", scale=1)


def test_a_map_of_labels_is_not_the_truth_of_its_photograph():
    write("set/images/{n}.png")
    write("set/labels/{n}.png", lambda pixels: (pixels.mean(axis=2) > 110) * np.uint8(255))
    assert "images/1.png" in scored("set", scale=4)


def test_masks_beside_the_truth_are_left_out():
    write("set/hq/{n}.png")
    write("set/mask/{n}.png", lambda pixels: (pixels.mean(axis=2) > 110) * np.uint8(255))
    with pytest.warns(SRDataWarning, match="Left out 4"):
        assert scored("set", scale=4) == [f"hq/{n}.png" for n in NUMBERS]


def test_a_sets_own_inputs_are_not_taken_for_the_results_beside_them():
    write("set/{n}_mean.png"), write("set/{n}_real.png", noisy)
    write("set/{n}_ours.png", lambda pixels: pixels // 2 * 2)
    options = {"scale": 1, "lr_dir": "set", "results_dir": "set", "exclude": "*_ours.png"}
    given, ours = srdata.evaluate("set", **options)
    assert ours.psnr > given.psnr + 10


def test_inputs_that_lost_a_border_are_refused_for_their_size():
    write("gt/{n}.png"), write("cut/{n}_1.png", lambda pixels: hazy(pixels)[10:-10, 10:-10])
    with pytest.raises(SRDataError, match="should be 168x144, not 148x124"):
        srdata.prepare("gt", lr_dir="cut", scale=1)


@pytest.mark.parametrize(
    ("high", "low"), [("norain-{n}", "rain-{n}"), ("norain-{n}", "norain-{n}x2"), ("a{n}", "b{n}")]
)
def test_results_may_be_named_after_their_inputs(high, low):
    write(f"HR/{high}.png"), write(f"LR/{low}.png", rainy), write(f"out/{low}.png", noisy)
    row = srdata.evaluate("HR", lr_dir="LR", results_dir="out", scale=1, color="rgb")[1]
    expected = np.mean([srdata.psnr(noisy(clean(n)), clean(n)) for n in NUMBERS])
    assert row.psnr == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["clip{n}/0000.png", "{n}/HR/x2.png", "a#b {n}_bicubic.png", "{n}_x3.png"]
)
def test_what_upscale_and_save_dir_wrote_is_read_back(name):
    write(f"big/{name}"), write(f"small/{name}", small)
    srdata.upscale("small", "out", model="bicubic", scale=4)
    options = {"scale": 4, "include": "*"}
    bicubic, read = srdata.evaluate("big", results_dir="out", **options)
    assert read.psnr == pytest.approx(bicubic.psnr, abs=0.05)

    def nearest(lr):
        return lr.repeat_interleave(4, -1).repeat_interleave(4, -2)

    run = srdata.evaluate("big", nearest, save_dir="kept", **options)[1]
    assert srdata.evaluate("big", results_dir="kept/nearest", **options)[1].psnr == run.psnr


def test_our_own_figures_are_not_test_images():
    write("set/{n}.png")
    assert cli("compare", "set/1.png", "--scale", 4, "-o", "set/figure.png").exit_code == 0
    assert cli("preview", srdata.prepare("set/2.png").path, "-o", "set/sheet.png").exit_code == 0
    with pytest.warns(SRDataWarning, match=r"itself drew in set: figure\.png, sheet\.png"):
        assert len(scored("set", scale=4)) == 4


def test_an_exclude_that_matches_nothing_is_reported():
    write("set/{n}.png")
    with pytest.warns(SRDataWarning, match="'9.png' matches no image"):
        assert len(scored("set", scale=4, exclude=["9.png", "1.png"])) == 3
