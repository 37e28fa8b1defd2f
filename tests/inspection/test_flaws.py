"""The audit's `enlarged`, `blocky` and `blurry` findings, and the list of what it keeps."""

import io
import itertools
import json
import os
import random
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, cli
from PIL import Image, ImageFilter

import srdata
from srdata import SRDataError

KERNELS = [Image.NEAREST, Image.BILINEAR, Image.BICUBIC, Image.LANCZOS]


def sample(name="eval/chelsea.png"):
    with Image.open(SAMPLES / name) as image:
        return image.copy()


def enlarge(image, factor, kernel=Image.BICUBIC):
    small = image.resize((round(image.width / factor), round(image.height / factor)))
    return small.resize(image.size, kernel)


def compress(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def crop(image, left, top):
    return image.crop((left, top, *image.size))


def findings(images):
    """Audit a dict of images or arrays, and return the keys of the enlarged and of the blocky."""
    keys = {f"{number:04d}.tif": key for number, key in enumerate(images)}
    os.mkdir("in")
    for name, key in keys.items():
        image = images[key]
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image.round().clip(0, 255).astype(np.uint8))
        image.save(f"in/{name}")
    result = srdata.audit("in")
    assert result.ok
    return [keys[name] for name in result.enlarged], [keys[name] for name in result.blocky]


@pytest.mark.slow
@pytest.mark.parametrize("quality", [None, 92])
def test_cropped_enlargements_are_found_for_any_kernel_and_factor(quality):
    images = {}
    for kernel, factor in itertools.product(KERNELS, [2, 2.37, 8 / 3, 3, 4, 5.5, 8]):
        image = crop(enlarge(sample("train/coffee.png"), factor, kernel), 5, 3)
        images[kernel, factor] = compress(image, quality) if quality else image
    enlarged, blocky = findings(images)
    assert enlarged == list(images)
    # Once compressed, squares of 8 pixels cannot be told from JPEG's own.
    assert set(blocky) <= ({(Image.NEAREST, 8)} if quality else set())


@pytest.mark.parametrize("quality", [10, 40])
def test_blocks_are_found_at_any_offset(quality):
    blocky = compress(sample(), quality)
    images = {offset: crop(blocky, offset, 3 * offset % 8) for offset in range(8)}
    assert findings(images) == ([], list(images))


def test_sharp_soft_and_well_compressed_photographs_are_not_flagged():
    images = {}
    for path in SAMPLES.glob("*/*.png"):
        sharp = sample(path)
        soft = sharp.filter(ImageFilter.GaussianBlur(3))
        background = Image.radial_gradient("L").resize(sharp.size).point(lambda v: 4 * v - 200)
        images[path.name, "sharp"] = sharp
        images[path.name, "soft"] = soft
        images[path.name, "shallow"] = Image.composite(soft, sharp, background)
        images[path.name, "reduced"] = sharp.resize((200, 170))
        images[path.name, "good JPEG"] = compress(sharp, 95)
        images[path.name, "soft JPEG"] = compress(soft, 90)
    assert findings(images) == ([], [])


def test_flat_tiny_and_periodic_images_are_not_flagged():
    rng = np.random.default_rng(0)
    y, x = np.indices((256, 256))
    images = {
        "black": 0 * x,
        "grey": 0 * x + 128,
        "ramp": (x + y) / 4,
        "square": 255 * (np.maximum(abs(x - 128), abs(y - 128)) < 50),
        **{size: rng.uniform(0, 255, size) for size in [(1, 1), (9, 9), (2, 900), (48, 48)]},
    }
    for period in (2, 4, 8, 10, 16):
        squares = (x // period + y // period) % 2
        images["squares", period] = 200 * squares
        images["faint squares", period] = rng.normal(60 + 20 * squares, 3)
        images["lines", period] = rng.normal(50 + 60 * (x % period * (y % period) == 0), 5)
        images["tiles", period] = rng.uniform(0, 255, (period, period))[y % period, x % period]
    assert findings(images) == ([], [])


def test_flaws_are_reported_for_training_images_and_do_not_fail_the_audit():
    os.mkdir("in")
    grey = np.asarray(enlarge(sample("train/camera.png"), 3))
    Image.fromarray(grey.astype(np.uint16) * 257).save("in/deep.png")
    sample().save("in/blocks.jpg", quality=20)
    enlarge(sample("train/coffee.png"), 4).save("test.png")
    result = cli("audit", "in", "--against", "test.png", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (0, True)
    assert (report["enlarged"], report["blocky"]) == (["deep.png"], ["blocks.jpg"])
    text = cli("audit", "in").stdout
    assert "Enlarged from smaller images: 1\n  deep.png\n" in text
    assert "Blocky from JPEG compression: 1\n  blocks.jpg\n" in text


def test_a_large_image_is_judged_by_its_subject_in_little_memory():
    canvas = Image.new("L", (4000, 4000), 255)
    canvas.paste(sample("train/camera.png").resize((1300, 1300)), (2500, 300))
    canvas.save("large.bmp")
    srdata.audit(SAMPLES / "eval")  # So that imports are not counted.
    tracemalloc.start()
    try:
        result = srdata.audit("large.bmp")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(result.enlarged), result.blocky) == (1, [])
    assert peak < 4 * 4000 * 4000  # Less than one copy of it as floats.


def test_the_reference_sets_draw_few_findings(reference):
    result = srdata.audit([reference / name for name in ("T91", "Set5", "Set14")])
    assert result.enlarged == []
    blocky = "t38 t42 t46 t52 t66 tt21 foreman"  # Model-labelled: these do show blocks.
    assert {os.path.basename(name)[:-4] for name in result.blocky} == set(blocky.split())


@pytest.mark.slow
def test_flaws_put_into_set5_and_set14_are_found(reference):
    rng, images = random.Random(1), {}
    for path in sorted([*(reference / "Set5").iterdir(), *(reference / "Set14").iterdir()]):
        image, offset = sample(path), (rng.randrange(8), rng.randrange(8))
        large = crop(enlarge(image, rng.uniform(2, 8), rng.choice(KERNELS)), *offset)
        images["enlarged", path] = large
        images["enlarged JPEG", path] = compress(large, 90)
        images["blocky", path] = crop(compress(image, 30), *offset)
        images["soft", path] = image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 4)))
    enlarged, blocky = ([kind for kind, _ in keys] for keys in findings(images))
    assert (enlarged.count("enlarged"), blocky.count("blocky")) == (19, 19)
    assert enlarged.count("enlarged JPEG") >= 17
    assert not {"blocky", "soft"} & set(enlarged)
    assert not {"enlarged", "soft"} & set(blocky)


def shaken(image, down, across):
    shifts = [np.roll(image, (down * step, across * step), (0, 1)) for step in range(11)]
    return Image.fromarray(np.mean(shifts, axis=0)[12:, 12:].round().astype(np.uint8))


def test_defocus_and_shake_are_blurry_and_a_sharp_subject_or_a_plain_picture_is_not():
    sharp = sample("train/coffee.png")
    soft = sharp.filter(ImageFilter.GaussianBlur(3))
    subject = soft.copy()
    subject.paste(sharp.crop((200, 100, 350, 250)), (200, 100))
    stripes = np.tile((np.arange(300) // 17 % 2 * 200).astype(np.uint8), (200, 1))
    blurry = [soft, compress(soft, 85), shaken(sharp, 0, 1), shaken(sharp, 1, 1)]
    others = [sharp, subject, sharp.point(lambda v: v // 4), Image.fromarray(stripes)]
    others += [Image.linear_gradient("L"), Image.new("L", (64, 64)), enlarge(sharp, 6)]
    os.mkdir("in")
    for number, image in enumerate(blurry + others):
        image.save(f"in/{number:02}.png")
    assert srdata.audit("in").blurry == [f"{number:02}.png" for number in range(len(blurry))]


def test_the_kept_list_has_the_largest_sound_copy_of_each_picture_and_builds():
    cat, cup, face = sample(), sample("train/coffee.png"), sample("eval/astronaut.png")
    images = {
        "a_small.png": cat.reduce(2),
        "b #1.png": cat,
        "c_same.png": cat,
        "d_enlarged.png": cat.resize((cat.width * 2, cat.height * 2)),
        "~cup, é.png": cup,
        "leak.png": face.reduce(2),
        "tiny.png": cup.crop((0, 0, 20, 20)),
        "blocky.png": compress(sample("train/camera.png"), 10),
        "blurry.png": sample("train/brick.png").filter(ImageFilter.GaussianBlur(4)),
    }
    os.mkdir("in")
    for name, image in images.items():
        image.save(f"in/{name}")
    Path("in/broken.png").write_bytes(b"no")
    for output in "keep.txt", "keep.txt", "in/keep.txt", "lists/keep.txt":
        found = srdata.audit("in", against=SAMPLES / "eval/astronaut.png", keep=output)
        assert found.kept == ["b #1.png", "~cup, é.png"]
        expected = srdata.prepare([f"in/{name}" for name in found.kept], "b.h5")
        assert srdata.prepare(output, "a.h5").content_id == expected.content_id


def test_of_two_copies_of_one_size_that_in_colour_is_kept():
    os.mkdir("in")
    with Image.open(SAMPLES / "eval/astronaut.png") as image:
        image.convert("L").convert("RGB").save("in/a.png"), image.save("in/b.png")
    assert srdata.audit("in").kept == ["b.png"]


def test_a_list_that_was_edited_is_replaced_only_by_force_and_an_archive_is_refused(images):
    assert "Wrote keep.txt with" in cli("audit", images, "--keep", "keep.txt").output
    with open("keep.txt", "a") as file:
        file.write("mine.png\n")
    with pytest.raises(SRDataError, match=r"has been edited.*--force"):
        srdata.audit(images, keep="keep.txt")
    srdata.audit(images, keep="keep.txt", force=True)
    with pytest.raises(SRDataError, match="in an archive"):
        srdata.audit(shutil.make_archive("a", "zip", images), keep="other.txt")
