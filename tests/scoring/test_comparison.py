import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, photo, put_image
from PIL import Image

import srdata
from srdata import SRDataError
from srdata.scoring import compare

HR = photo(120, 160) // 2 + 64


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    put_image("set/bird.png", HR)
    put_image("set/fish.png", photo(60, 60, 1))
    spoilt = HR.copy()
    spoilt[70:94, 30:54] += 40
    put_image("clean/bird_x2.png", HR // 2 * 2)
    put_image("spoilt/bird_x2.png", spoilt)


def test_the_crops_show_where_the_methods_differ_with_their_scores(monkeypatch):
    drawn, draw = [], compare.draw
    monkeypatch.setattr(compare, "draw", lambda *given: drawn.append(given) or draw(*given))
    options = {"scale": 2, "results_dir": ["clean", "spoilt"], "name": ["$a_1$", "B"]}
    result = srdata.compare("set/bird.png", **options)
    assert result.box == (30, 70, 24, 24)
    image, _, crops, _ = drawn[0]
    np.testing.assert_array_equal(image.planes, HR.transpose(2, 0, 1))
    plain = srdata.imresize(srdata.imresize(HR, 0.5), 2)
    for crop, picture in zip(crops, (HR, plain, HR // 2 * 2, HR + 40), strict=True):
        np.testing.assert_array_equal(crop.planes.transpose(1, 2, 0), picture[70:94, 30:54])
    rows = srdata.evaluate("set/bird.png", **options)
    assert [crop.caption for crop in crops[1:]] == [
        [r.method, f"{r.psnr:.2f} / {r.ssim:.4f}"] for r in rows
    ]
    assert result._repr_png_().startswith(b"\x89PNG")
    assert len(repr(result)) < 100


def test_the_figure_holds_the_box_and_the_very_pixels_of_the_crops():
    result = cli("compare", "set", "--include", "bird*", "--scale", 2, "--box", "100,8,6", "--json")
    assert json.loads(result.stdout)["box"] == [100, 8, 6, 6]
    pixels = np.asarray(Image.open("figure.png").convert("RGB")).reshape(-1, 3)
    colours, counts = np.unique(pixels, axis=0, return_counts=True)
    areas = dict(zip(map(tuple, colours.tolist()), counts, strict=True))
    assert all(areas[tuple(colour)] > 1000 for colour in HR[8:14, 100:106].reshape(-1, 3).tolist())
    assert areas[255, 0, 0] > 20


def test_one_image_takes_its_input_from_a_folder_of_many():
    for name in ("bird", "fish"):
        put_image(f"lr/{name}.png", np.asarray(Image.open(f"set/{name}.png").reduce(2)))
    scores = srdata.compare("set/bird.png", scale=2, lr_dir="lr").scores
    assert scores[0].psnr == srdata.evaluate("set", scale=2, lr_dir="lr")[0].per_image[0].psnr


@pytest.mark.slow
def test_a_pdf_is_written_and_only_a_figure_is_replaced():
    for _ in range(2):
        assert cli("compare", "set/bird.png", "--scale", 3, "-o", "a.pdf").exit_code == 0
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(SRDataError, match="pass --force"):
        srdata.compare("set/bird.png", scale=2, output_path="set/fish.png")
    with pytest.raises(SRDataError, match="input"):
        srdata.compare("set/bird.png", scale=2, output_path="set/bird.png", force=True)
    np.testing.assert_array_equal(Image.open("set/bird.png"), HR)


@pytest.mark.parametrize(
    "image, options, message",
    [
        ("set", {}, "Give one image, or choose it with --include"),
        ("set/bird.png", {"scale": [2, 3]}, "one scale"),
        ("set/bird.png", {"box": (150, 0, 20, 20)}, "leaves the image, which is 160x120"),
        ("set/bird.png", {"box": "1,2"}, "X,Y,WIDTH,HEIGHT"),
        ("set/bird.png", {"box": (1, 2, 0)}, "at least 1"),
        ("set/bird.png", {"output_path": "a.jpg"}, "pdf"),
    ],
)
def test_what_makes_no_figure_is_refused(image, options, message):
    with pytest.raises(SRDataError, match=message):
        srdata.compare(image, **{"scale": 2, **options})
