"""Other tools' results, saved in the ways that change a score."""

import numpy as np
import pytest
from helpers import photo, put_image
from PIL import Image

import srdata
from srdata import SRDataError, SRDataWarning, evaluate, imresize

SIZES = [(107, 131), (96, 96), (118, 142)]


def write(folder, make):
    for number, size in enumerate(SIZES):
        put_image(f"{folder}/{number}.png", np.ascontiguousarray(make(photo(*size, number))))


def cut(image, multiple):
    return image[: len(image) // multiple * multiple, : image.shape[1] // multiple * multiple]


def blurred(image, multiple=4):
    return imresize(imresize(cut(image, multiple), 1 / 4), 4)


def grey(image):
    return np.asarray(Image.fromarray(image).convert("L"))


@pytest.fixture(params=["folder", "file"])
def test_set(request):
    """Return what writes a set, and gives its folder or a file that holds only its Y."""

    def make(name, change):
        write(name, change)
        return name if request.param == "folder" else srdata.prepare(name, scale=4, eval=True).path

    return make


def test_results_with_red_and_blue_exchanged_draw_a_warning(test_set):
    path = test_set("hr", lambda image: image)
    write("right", blurred), write("wrong", lambda image: blurred(image)[..., ::-1])
    right = evaluate(path, scale=4, results_dir="right")[1].psnr
    with pytest.warns(SRDataWarning, match="in wrong have red and blue exchanged"):
        assert evaluate(path, scale=4, results_dir="wrong")[1].psnr < right


def test_a_grey_result_scores_the_same_in_one_channel_as_in_three(test_set):
    path = test_set("hr", lambda image: np.dstack([grey(image)] * 3))
    write("one", lambda image: blurred(grey(image)))
    write("three", lambda image: np.dstack([blurred(grey(image))] * 3))
    for color in ("y", "rgb") if path == "hr" else ("y",):
        expected = evaluate(path, scale=4, results_dir="three", color=color)[1].psnr
        with pytest.warns(SRDataWarning, match="stored as RGB, whose Y runs from 16 to 235"):
            assert evaluate(path, scale=4, results_dir="one", color=color)[1].psnr == expected


def test_results_made_from_a_cut_set_are_scored_on_that_cut(test_set):
    write("results", lambda image: blurred(image, 12))
    expected = evaluate(
        test_set("cut", lambda image: cut(image, 12)), scale=4, results_dir="results"
    )
    whole = test_set("whole", lambda image: image)
    with pytest.warns(SRDataWarning, match="cut to a multiple of 12"):
        plain, theirs = evaluate(whole, scale=4, results_dir="results")
    assert (plain.psnr, theirs.psnr) == (
        pytest.approx(expected[0].psnr, abs=0.02),
        expected[1].psnr,
    )


@pytest.mark.filterwarnings("ignore:The results")
def test_a_shaved_border_is_not_taken_for_a_cut():
    put_image("hr/a.png", photo(128, 128))
    put_image("results/a.png", blurred(photo(128, 128))[4:-4, 4:-4])
    with pytest.raises(SRDataError, match="no border removed"):
        evaluate("hr", scale=4, results_dir="results")


def test_rcans_own_results_draw_no_warning(reference):
    _, theirs = evaluate(
        reference / "Set5", scale=4, results_dir=reference / "published/RCAN_Set5_x4"
    )
    assert theirs.psnr == pytest.approx(32.63, abs=0.005)


def test_what_is_odd_about_a_whole_folder_is_said_once():
    def clear(image):
        return np.dstack([cut(image, 4), 0 * cut(image, 4)[..., 1]])

    write("hr", clear), write("plain", lambda image: cut(image, 4))
    for run in (
        lambda: evaluate("hr", scale=[2, 4]),
        lambda: evaluate("plain", scale=4, results_dir="hr"),
    ):
        with pytest.warns(SRDataWarning, match=r"0\.png, 1\.png, 2\.png: .*transparent") as caught:
            run()
        assert len(caught) == 1


def test_y_saved_in_three_channels_is_scored_as_y(test_set):
    path = test_set("hr", lambda image: image)
    write("one", lambda image: blurred(srdata.rgb_to_y(image)))
    write("three", lambda image: np.dstack([blurred(srdata.rgb_to_y(image))] * 3))
    expected = evaluate(path, scale=4, results_dir="one")[1].psnr
    with pytest.warns(SRDataWarning, match="Y in three equal channels"):
        assert evaluate(path, scale=4, results_dir="three")[1].psnr == expected


@pytest.mark.slow
@pytest.mark.parametrize("gain", [0.9, 1.05, 1.1, 1.2])
def test_brighter_or_darker_results_are_not_called_swapped(reference, gain):
    for path in (reference / "Set14").iterdir():
        with Image.open(path) as image:
            brighter = (cut(np.asarray(image), 4) * gain).clip(0, 255).astype(np.uint8)
        put_image(f"results/{path.stem}.bmp", brighter)
    assert evaluate(reference / "Set14", scale=4, results_dir="results")[1].psnr < 45
