"""Benchmark folders as they are published, and ordinary folders that only look like them."""

import functools
import io
import itertools
import os
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, cli, put_image
from PIL import Image, ImageEnhance, ImageFilter

import srdata
from srdata import SRDataError, SRDataWarning
from srdata.formats.read import Decoder

NAMES = ("astronaut", "chelsea", "coffee")


@functools.cache
def picture(number):
    (path,) = SAMPLES.glob(f"*/{NAMES[number % 3]}.png")
    with Image.open(path) as image:
        return image.crop((90 + 50 * (number // 3), 40, 293 + 50 * (number // 3), 230))


def cut(image, multiple):
    return image.crop(
        (0, 0, image.width // multiple * multiple, image.height // multiple * multiple)
    )


def small(scale):
    return lambda image: cut(image, scale).resize((image.width // scale, image.height // scale))


def result(image):
    return small(4)(image).resize(cut(image, 4).size)


def whole(image):
    return image


def grey_result(image):
    return result(image).convert("L")


def shaved_result(image):
    return result(image).crop((4, 4, 196, 184))


def brighter(image):
    return ImageEnhance.Brightness(image).enhance(1.05)


def streaked(image):
    pixels = np.array(image)
    pixels[::2, ::13] = pixels[::2, ::13] // 2 + 127
    return Image.fromarray(pixels)


def compressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=10)
    return Image.open(file)


def write(layout, folder="set", count=3):
    """``layout`` maps a path, with {name} or {n} in it, to what makes its picture."""
    for number in range(count):
        for pattern, make in layout.items():
            path = Path(folder, pattern.format(name=NAMES[number % 3], n=number + 1))
            path.parent.mkdir(parents=True, exist_ok=True)
            make(picture(number)).save(path)


def scored(*arguments, **options):
    (row,) = srdata.evaluate(*arguments, **{"scale": 4, **options})
    return [each.image for each in row.per_image]


# The first entry of each is the ground truth at x4.
PLAIN = {
    "SwinIR": {
        "HR/{name}.png": whole,
        **{f"LR_bicubic/X{s}/{{name}}x{s}.png": small(s) for s in (2, 8)},
    },
    "VDSR": {
        "{name}_GT.bmp": whole,
        "{name}_GT_scale_2.bmp": result,
        "{name}_GT_scale_4.bmp": grey_result,
    },
    "SelfExSR": {
        "image_SRF_4/img_{n:03}_SRF_4_HR.png": lambda image: cut(image, 4),
        "image_SRF_4/img_{n:03}_SRF_4_LR.png": small(4),
        "image_SRF_4/img_{n:03}_SRF_4_glasner.png": result,
        "image_SRF_4/img_{n:03}_SRF_4_A+.png": shaved_result,
        "image_SRF_3/img_{n:03}_SRF_3_HR.png": lambda image: cut(image, 3),
        "image_SRF_3/img_{n:03}_SRF_3_LR.png": small(3),
    },
    "EDSR": {"{name}_x4_HR.png": whole, "{name}_x4_LR.png": small(4), "{name}_x4_SR.png": result},
    "classic": {
        "{name}.bmp": whole,
        "{name}_bicubic_x3.bmp": result,
        "{name}_srcnn_x3.bmp": result,
    },
    "DIV2K": {"DIV2K_HR/{n:04}.png": whole, "DIV2K_LR_wild/{n:04}x4w1.png": small(4)},
    "RealSR": {"Canon_{n:03}_HR.png": whole, "Canon_{n:03}_LR4.png": result},
    "City100": {"{n:03}H.png": whole, "{n:03}L.png": result},
    "REDS": {"val_sharp/{n:03}/0000.png": whole, "val_sharp_bicubic/X4/{n:03}/0000.png": small(4)},
    "Vid4": {"GT/{name}/01.png": whole, "BIx4/{name}/01.png": small(4)},
    "BasicSR": {
        "GTmod12/{name}.png": lambda i: cut(i, 12),
        "LRbicx4/{name}.png": lambda i: small(4)(cut(i, 12)),
    },
    "prefixes": {"hr_{n}.png": whole, "lr_{n}.png": small(2)},
    "folder for each": {
        "{name}/HR.png": whole,
        "{name}/LR.png": small(4),
        "{name}/Ours.png": result,
    },
    "unknown method": {
        "{name}.png": whole,
        "{name}_MyNet.png": result,
        "Theirs_{name}.png": result,
    },
    "results folder": {"ground truth/{name}.png": whole, "RCAN/{name}.png": result},
    "scale alone": {"{name}.png": whole, "4x/{name}.png": small(4)},
    "UDM10": {"{n:03}/truth/0000.png": whole, "{n:03}/blur4/0000.png": small(4)},
    "GoPro": {"GOPR{n}/sharp/01.png": whole, "GOPR{n}/blur_gamma/01.png": result},
    "splits": {"{name}/hr_128/1.png": whole, "{name}/sr_16_128/1.png": result},
    "Kaggle": {"high res/{n}.png": whole, "low res/{n}_4.png": result},
    "Vimeo": {
        "target/{n}/im4.png": whole,
        "low_resolution/{n}/im4.png": small(4),
        "low_resolution/{n}/im1.png": small(4),
    },
    "changed tones": {
        "{name}.png": whole,
        "{name}_SRGAN.png": brighter,
        "{name}_x3.png": grey_result,
    },
    "tiny": {"{name}.png": whole, "{name}_x8.png": small(11)},
    "glued": {"{name}hr.png": whole, "{name}lr.png": small(2)},
    "many methods": {
        "{name}.png": whole,
        **{f"{{name}}_{letter}.png": result for letter in "abcdefghijklmnop"},
    },
    "unpaired": {
        "HR/{name}.png": whole,
        "LR/phone{n}.png": lambda image: small(2)(image).rotate(90),
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAIN)
def test_plain_ground_truth_is_used_alone_and_the_rest_is_named(name):
    layout = PLAIN[name]
    write(layout), write(dict([next(iter(layout.items()))]), "alone")
    left_out = f"ground truth in set: 3 images.*Left out {3 * len(layout) - 3} "
    with pytest.warns(SRDataWarning, match=left_out):
        assert scored("set") == scored("alone")
    with pytest.warns(SRDataWarning, match=left_out):
        built = srdata.prepare("set", scale=4)
    assert built.content_id == srdata.prepare("alone", scale=4).content_id
    assert srdata.prepare("set", include="*", dry_run=True).sources == 3 * len(layout)


NOT_PLAIN = {
    "two truths": {"GTmod12/{name}.png": lambda i: cut(i, 12), "original/{name}.png": whole},
    "LR alone": {"X2/{name}x2.png": small(2), "X4/{name}x4.png": small(4)},
    "no truth": {"SR/{name}.png": result, "LR/{name}.png": small(4)},
    "larger result": {"{name}_rlt.png": result, "{name}.png": small(4)},
    "unknown sizes": {"a/{name}.png": whole, "b/{name}.png": small(2)},
    "larger than the original": {"x4/{name}.png": whole, "original/{name}.png": small(4)},
    "unknown endings": {"{name}_full.png": whole, "{name}_half.png": small(2)},
    "a sharp method": {
        "Set5/{name}.png": whole,
        "EDSR/{name}.png": lambda i: ImageEnhance.Sharpness(i).enhance(0.9),
    },
    "numbers": {"{name}_256.png": whole, "{name}_128.png": small(2)},
    "unknown methods": {"one/{name}.png": whole, "two/{name}.png": result},
    "JPEG": {"refimgs/{name}.png": whole, "sq10/{name}.png": compressed},
    "rain": {"norain-{name}.png": whole, "rain-{name}.png": streaked},
    "a longer name for damage": {"{name}.png": whole, "{name}_q10.png": compressed},
    "a longer name for the truth": {"{name}.png": streaked, "{name}_norain.png": whole},
    "other scales": {
        "{name}_HR_x2.png": lambda i: cut(i, 2),
        "{name}_HR_x3.png": lambda i: cut(i, 3),
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NOT_PLAIN)
def test_where_the_ground_truth_is_not_plain_it_stops_and_says_how_to_choose(name):
    write(NOT_PLAIN[name])
    for line in ("evaluate set --scale 4", "prepare --images-dir set --scale 4"):
        stopped = cli(*line.split())
        assert (stopped.exit_code, "not plain which" in stopped.stderr) == (1, True)
    assert os.listdir() == ["set"]
    advice = shlex.split(re.search(r"\n  (--include .*') for", stopped.stderr)[1])
    likelier = next(iter(NOT_PLAIN[name]))
    assert scored("set", include=advice[1], exclude=advice[3:]) == [
        likelier.format(name=each) for each in NAMES
    ]


def another(image):
    return image.transpose(Image.Transpose.ROTATE_180)


def dim(image):
    return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 2 + 20_000)


def noisy(image, seed=0):
    noise = np.random.default_rng(seed).normal(0, 2, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).round().clip(0, 255).astype(np.uint8))


ORDINARY = {
    "splits": {"train/{n}.png": whole, "val_HR/{n}.png": another},
    "clips": {"000/{n}.png": whole, "001/{n}.png": noisy, "002/{n}.png": another},
    "a fixed camera": {"monday/{n}.png": whole, "tuesday/{n}.png": noisy},
    "stereo": {"{n}L.png": whole, "{n}R.png": lambda i: Image.fromarray(np.roll(i, 2, axis=1))},
    "formats": {"IMG_{n}.png": whole, "IMG_{n}.jpg": whole},
    "copies": {"IMG_{n}.png": whole, "IMG_{n} (1).png": whole, "IMG_{n} copy.png": whole},
    "edits": {
        "IMG_{n}.png": whole,
        "IMG_{n}-LR.png": lambda i: ImageEnhance.Brightness(i).enhance(1.2),
    },
    "sub-images": {"{n}.png": whole, "{n}_s001.png": lambda image: image.crop((0, 0, 90, 90))},
    "words": {
        "{name}.png": whole,
        "{name}_low.png": another,
        "{name}_GT_4x4.png": lambda i: i.rotate(90),
    },
    "bursts": {"IMG_{n}.png": noisy, "IMG_{n}_BURST1.png": lambda image: noisy(noisy(image), 1)},
    "sharpened": {
        "IMG_{n}.png": whole,
        "IMG_{n}-edited.png": lambda i: i.filter(ImageFilter.SHARPEN),
    },
    "dim": {"control/{n}.png": dim, "high_dose/{n}.png": lambda image: dim(another(image))},
    "tiles": {"{name}_x2_y0.png": whole, "{name}_x4_y0.png": noisy},
    "Lightroom": {"cars/Mustang GT {n}.png": whole, "LR exports/beach{n}.png": another},
    "multiscale": {"{n}T0.png": whole, "{n}T1.png": small(2)},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_folders_keep_every_image_in_silence(name):
    write(ORDINARY[name])
    assert len(scored("set")) == 3 * len(ORDINARY[name])


def test_a_few_edits_do_not_stop_a_folder_of_photographs():
    write({"IMG_{n}.png": whole}, count=9)
    write({"IMG_E{n}.png": lambda image: ImageEnhance.Contrast(image).enhance(1.4)}, count=1)
    assert len(scored("set")) == 10


def test_folders_that_are_given_apart_are_not_compared():
    write(NOT_PLAIN["unknown sizes"])
    assert srdata.prepare(["set/a", "set/b"]).sources == 6


def test_a_list_of_absolute_paths_is_sorted_out_by_their_folders():
    write(PLAIN["results folder"])
    Path("list.txt").write_text(
        "\n".join(str(path.resolve()) for path in Path("set").rglob("*.png"))
    )
    with pytest.warns(SRDataWarning, match="Left out 3"):
        (row,) = srdata.evaluate("list.txt", scale=4)
    assert row.psnr == pytest.approx(srdata.evaluate("set/ground truth", scale=4)[0].psnr)


def test_hundreds_of_named_clips_cost_few_comparisons(monkeypatch):
    clips = ["high_jump", *map("".join, itertools.product("abcdefghij", repeat=2))]
    for number, clip in enumerate(clips):
        put_image(
            f"set/{clip}/01.png", np.random.default_rng(number).integers(0, 256, (40, 40), "u1")
        )
    decoded, decode = [], Decoder.read
    monkeypatch.setattr(Decoder, "read", lambda *call: decoded.append(call) or decode(*call))
    assert srdata.prepare("set", dry_run=True).sources == 101
    assert 0 < len(decoded) < 30


def test_a_zip_is_sorted_out_as_its_folder_is():
    write(PLAIN["SwinIR"])
    with zipfile.ZipFile("set.zip", "w") as archive:
        for path in Path("set").rglob("*.png"):
            archive.write(path)
    with pytest.warns(SRDataWarning, match="Left out 6"):
        assert scored("set.zip") == [f"set/HR/{name}.png" for name in NAMES]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        *(({"include": p}, 3) for p in ("HR", "HR/", "./hr/*", "**/HR/*.PNG", "HR\\*", "*x2.png")),
        ({"include": ["astro*.png", "c*e.png"], "exclude": "LR_*"}, 2),
        ({"exclude": ["X2", "X8", "coffee.png"]}, 2),
        ({"include": "*", "exclude": "X8"}, 6),
    ],
)
def test_patterns_match_names_and_folders(options, expected):
    write(PLAIN["SwinIR"])
    assert len(scored("set", **options)) == expected


def test_patterns_that_go_wrong_are_named(eval_file):
    write(PLAIN["SwinIR"])
    with pytest.raises(SRDataError, match=r"leave no image of set.*HR/astronaut\.png"):
        scored("set", include="GT")
    with pytest.warns(SRDataWarning, match="'GT' matches no image"):
        scored("set", include=["HR", "GT"])
    with pytest.warns(SRDataWarning, match="look made from others"):
        assert len(scored("set", include=["HR", "X2"])) == 6
    with pytest.raises(SRDataError, match="is a prepared file"):
        scored(eval_file, exclude="a*", scale=3)


def test_the_reference_sets_draw_no_warning(reference):
    for name, images in (("T91", 91), ("Set5", 5), ("Set14", 14)):
        assert srdata.prepare(reference / name, eval=True).pairs == images
