"""Lists with shapes, clips and pairs, as BasicSR, Real-ESRGAN and spreadsheets write them."""

import os
from pathlib import Path

import pytest
from helpers import photo, put_image

import srdata
from srdata import SRDataError, imresize

NAMES = ("a 1", "b,2", "c")
OPTIONS = {"scale": 4, "preset": "fsrcnn"}


@pytest.fixture(autouse=True)
def folders(in_scratch_folder):
    for number, name in enumerate(NAMES):
        put_image(f"set/one/{name}.png", photo(64, 80, number))
        put_image(f"set/two/{name}.png", imresize(photo(64, 80, number), 1 / 4))


def names_in(path):
    """Return the names of the images that a list gives, in its order."""
    (row,) = srdata.evaluate(path, scale=2, include="*")
    return [each.image for each in row.per_image]


def write_list(line, heading=""):
    lines = [line.format(name, root=os.path.abspath("set")) for name in NAMES]
    Path("set/list.txt").write_text(heading + "\n".join(lines))
    return "set/list.txt"


@pytest.mark.parametrize(
    "after", [" (64,80,3)", "\t(64, 80, 3)", " (64,80,3) 1", " (64,80)", " 7", ",0"]
)
def test_numbers_after_a_path_are_passed_over(after):
    assert names_in(write_list("one/{}.png" + after)) == [f"one/{name}.png" for name in NAMES]


@pytest.mark.parametrize("after", [" 3 (64,80,3)", " 3 (64,80,3) 00000000", ""])
def test_a_list_of_clips_gives_their_frames(after):
    Path("set/list.txt").write_text(f"two{after}\none{after}\n")
    assert names_in("set/list.txt") == [f"{d}/{n}.png" for d in ("two", "one") for n in NAMES]


@pytest.mark.parametrize(
    ("line", "heading"),
    [
        ("one/{0}.png, two/{0}.png", ""),
        ("two/{0}.png one/{0}.png", ""),
        ("two/{0}.png one/{0}.png 4", ""),
        ("7,two/{0}.png,one/{0}.png", ",lr,hr\n"),
        ("two/{0}.png (16,20,3) one/{0}.png (64,80,3)", ""),
        ("two/{0}.png\tone/{0}.png", "lq_path\tgt_path\n"),
        ('"one/{0}.png";"two/{0}.png"', "one;two\n"),
        ("{root}/two/{0}.png,{root}/one/{0}.png,", "# LR, HR\n"),
        ('one/{0}.png,two/{0}.png,"sharp, mostly",ok', "hr,lr,remarks,state\n"),
        ("one/{0}.png two/{0}.png 0.8 indoor", ""),
        ("id7,train,one/{0}.png,64,80,two/{0}.png,0.5", "id,split,hr,h,w,lr,beta\n"),
        ("one/{0}.png\ttwo/{0}.png\tmasks/{0}.png", ""),
        ("one/{0}.png masks/{0}.png two/{0}.png", ""),
        ("one/{0}.png;two/{0}.png", "sep=;\nhr;lr\n"),
        ("one\\{0}.png | two\\{0}.png", ""),
    ],
)
def test_a_list_of_pairs_in_either_order_builds_those_pairs(line, heading):
    expected = srdata.prepare("set/one", lr_dir="set/two", **OPTIONS)
    built = srdata.prepare(write_list(line, heading), **OPTIONS)
    assert (built.content_id, built.recipe["paired"]) == (expected.content_id, True)
    scores = srdata.evaluate("set/list.txt", scale=4)
    assert scores[0].psnr == srdata.evaluate("set/one", lr_dir="set/two", scale=4)[0].psnr


def test_pairs_of_one_size_go_by_their_names_or_are_refused():
    for name in NAMES:
        put_image(
            f"set/two/{name}.png", imresize(imresize(photo(64, 80, NAMES.index(name)), 1 / 4), 4)
        )
    with pytest.raises(SRDataError, match="Neither sizes nor names"):
        srdata.prepare(write_list("one/{0}.png two/{0}.png"), scale=4)
    os.rename("set/one", "set/gt")
    expected = srdata.prepare("set/gt", lr_dir="set/two", scale=4).content_id
    assert srdata.prepare(write_list("two/{0}.png gt/{0}.png"), scale=4).content_id == expected


def test_an_hr_image_may_have_several_lr_images():
    Path("set/list.txt").write_text("two/c.png one/c.png\n" * 2)
    assert srdata.prepare("set/list.txt", eval=True, **OPTIONS).pairs == 2


def test_evaluate_takes_its_inputs_from_the_list():
    for name in NAMES:
        put_image(f"set/two/{name}.png", imresize(photo(64, 80, NAMES.index(name)), 1 / 4) // 2)
    with pytest.warns(srdata.SRDataWarning, match="Add --match-color"):
        (listed,) = srdata.evaluate(write_list("one/{0}.png,two/{0}.png"), scale=4)
    assert listed.psnr < srdata.evaluate("set/one", scale=4)[0].psnr - 5


def test_of_pairs_of_one_size_the_column_that_repeats_is_hr():
    for number in (1, 2):
        put_image(f"set/two/{number}.png", photo(64, 80, 2) // 2 + 50 * number)
    Path("set/list.txt").write_text("two/1.png one/c.png\ntwo/2.png one/c.png\n")
    (row,) = srdata.evaluate("set/list.txt", scale=1)
    assert [each.image for each in row.per_image] == ["one/c.png", "one/c~2.png"]


def test_faults_in_a_list_are_named():
    pairs = write_list("one/{0}.png, two/{0}.png")
    with pytest.raises(SRDataError, match="Leave out --lr-dir"):
        srdata.prepare(pairs, lr_dir="set/two", **OPTIONS)
    with pytest.raises(SRDataError, match="also an input"):
        srdata.prepare(pairs, "set/two/c.png", force=True, **OPTIONS)
    os.remove("set/two/c.png")
    with pytest.raises(SRDataError, match=r"one/c\.png: its LR image two/c\.png: cannot be opened"):
        srdata.prepare(pairs, **OPTIONS)
    with pytest.raises(SRDataError, match=r"'one/c\.png' is not two image files"):
        srdata.prepare(write_list("one/{0}.png, two/{0}.png", "one/c.png\n"), **OPTIONS)
    with pytest.raises(SRDataError, match=r"\n  two/c\.png: cannot be opened"):
        srdata.prepare(write_list("two/{}.png (16,20,3)"), **OPTIONS)
