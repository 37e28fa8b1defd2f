import itertools
import json
import os
import random
import shutil
import sys

import numpy as np
import pytest
from helpers import SAMPLES, cli, photo
from PIL import Image

import srdata


def disguise(source, target, rng):
    """Save a copy that is resized, turned or flipped, and recompressed, all at random."""
    with Image.open(source) as image:
        factor = rng.uniform(0.25, 1.5)
        size = (round(image.width * factor), round(image.height * factor))
        image = image.convert(rng.choice(["RGB", "RGB", "L"])).resize(
            size, rng.choice([1, 2, 3, 4])
        )
    turn = rng.choice([None, *Image.Transpose])
    (image if turn is None else image.transpose(turn)).save(target, quality=rng.randint(25, 95))


@pytest.mark.slow
def test_disguised_copies_of_set14_are_found_in_t91_with_no_false_leak(reference):
    os.mkdir("planted")
    rng, planted = random.Random(0), set()
    for source in sorted((reference / "Set14").iterdir()):
        for number in range(10):
            name = f"planted/{source.stem}{number}.{rng.choice(['jpg', 'jpg', 'webp', 'png'])}"
            disguise(source, name, rng)
            planted.add((name, source.as_posix()))
    result = srdata.audit([reference / "T91", "planted"], against=reference / "Set14")
    found = {(leak.image, leak.against) for leak in result.leaks}
    assert found == planted


def test_every_kind_of_finding_is_reported():
    shutil.copytree(SAMPLES / "train", "in")
    clean = cli("audit", "in", "--against", SAMPLES / "eval")
    assert (clean.exit_code, "Leaks: none" in clean.stdout) == (0, True)
    with Image.open("in/camera.png") as image:
        image.save("in/camera.bmp")
        image.resize((20, 50)).crop((0, 0, 20, 20)).save("in/tiny.png")
    disguise("in/coffee.png", "in/cup.jpg", random.Random(1))
    assert cli("audit", "in").exit_code == 0
    with Image.open(SAMPLES / "eval/chelsea.png") as image:
        image.rotate(90, expand=True).reduce(2).save("in/cat.jpg")
    result = cli("audit", "in", "--against", SAMPLES / "eval", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert report["exact_duplicates"] == [["camera.bmp", "camera.png"]]
    assert report["near_duplicates"] == [["coffee.png", "cup.jpg"]]
    assert report["too_small"] == ["tiny.png"]
    assert [(leak["image"], leak["against"], leak["how"]) for leak in report["leaks"]] == [
        ("cat.jpg", (SAMPLES / "eval/chelsea.png").as_posix(), "resized, rotated 90")
    ]
    os.truncate("in/cup.jpg", 900)
    broken = cli("audit", "in")
    assert (broken.exit_code, "cup.jpg: is damaged" in broken.stdout) == (1, True)


def test_skies_and_shared_frames_are_not_copies():
    rng = np.random.default_rng(0)
    for folder in ("train", "test"):
        os.mkdir(folder)
        for number in range(8):
            sky = np.linspace(rng.uniform(60, 100), rng.uniform(150, 250), 96)[:, None]
            sky = sky + rng.normal(0, 2, (96, 96))
            Image.fromarray(sky.astype(np.uint8)).save(f"{folder}/sky{number}.png")
            framed = np.pad(
                rng.normal(128, 30, (16, 24)).repeat(4, 0).repeat(4, 1), ((16, 16), (0, 0))
            )
            Image.fromarray(framed.clip(0, 255).astype(np.uint8)).save(f"{folder}/film{number}.png")
    result = srdata.audit("train", against="test")
    assert (result.leaks, result.near_duplicates) == ([], [])


@pytest.mark.slow
def test_duplicates_are_found_across_a_thousand_images():
    rng = np.random.default_rng(0)
    os.mkdir("in")
    for number in range(1100):
        Image.fromarray(rng.integers(0, 256, (12, 12), np.uint8)).save(f"in/{number:04d}.bmp")
    with Image.open("in/0600.bmp") as image:
        image.transpose(Image.Transpose.TRANSPOSE).save("in/last.bmp")
    assert srdata.audit("in").near_duplicates == [["0600.bmp", "last.bmp"]]


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [("imagehash", "audit .", "audit"), ("distributed", "prepare --scheduler 127.0.0.1:1", "dask")],
)
def test_a_missing_extra_is_named(module, line, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: ["srdata-toolkit"])
    result = cli(*line.split())
    assert result.exit_code == 1
    assert f"the `{extra}` extra" in result.stderr
    assert f'pip install "srdata-toolkit[{extra}]"' in result.stderr


def test_a_test_image_cropped_to_a_multiple_of_the_scale_is_a_leak():
    with Image.open(SAMPLES / "train/grass.png") as image:
        image.crop((0, 0, 131, 143)).save("test.png")
        image.crop((0, 0, 120, 132)).save("train.jpg")
    assert [leak.against for leak in srdata.audit("train.jpg", against="test.png").leaks] == [
        "test.png"
    ]


def write_frames(folder, frames):
    os.mkdir(folder)
    for number, frame in enumerate(frames):
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(f"{folder}/{number:04d}.bmp")


@pytest.mark.slow
def test_long_clips_are_one_group_each_though_their_frames_are_mixed():
    rng = np.random.default_rng(0)
    scenes = [photo(160, 160, number)[::4, ::4, 1] for number in (0, 1, 2)]
    clips = [0, 1, 2, *rng.integers(3, size=1200)]
    write_frames("in", (rng.normal(scenes[clip], 1) for clip in clips))
    assert sorted(srdata.audit("in").near_duplicates) == [
        [f"{number:04d}.bmp" for number, clip in enumerate(clips) if clip == wanted]
        for wanted in range(3)
    ]


@pytest.mark.slow
def test_copies_are_found_among_many_skies_that_share_a_hash_with_progress_to_the_end():
    rng = np.random.default_rng(0)
    clouds = Image.fromarray(rng.uniform(60, 200, (6, 6)).astype(np.float32)).resize((32, 32))
    write_frames("test", (rng.normal(np.asarray(clouds), 4) for _ in range(1100)))
    write_frames("train", (rng.normal(np.asarray(clouds), 4) for _ in range(300)))
    planted = {f"copy{number:04d}.jpg": f"test/{number:04d}.bmp" for number in range(0, 1100, 55)}
    for (copy, original), turn in zip(planted.items(), itertools.cycle(Image.Transpose)):
        with Image.open(original) as image:
            image.resize((96, 96), Image.LANCZOS).transpose(turn).save(f"train/{copy}", quality=90)
    calls = []
    result = srdata.audit("train", against="test", progress=lambda *call: calls.append(call))
    assert {leak.image: leak.against for leak in result.leaks} == planted
    assert result.near_duplicates == []
    assert [total for done, total in calls if done == total] == [1420, 320, 320]
    leak_search = [done for done, _ in calls[1420 : calls.index((320, 320)) + 1]]
    assert 0 <= min(np.diff([0, *leak_search])) <= max(np.diff([0, *leak_search])) <= 32
