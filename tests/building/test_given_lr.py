import io
import re

import numpy as np
import pytest
from helpers import cli, photo, put_image
from PIL import Image, ImageFilter

import srdata
from srdata import H5EvalDataset, SRDataError, SRDataWarning, imresize

HR = photo(160, 200)


def build(lr, hr=HR, scale=4):
    put_image("hr/a.png", hr), put_image("lr/a.png", lr)
    return srdata.prepare("hr", "a.h5", lr_dir="lr", scale=scale, preset="edsr", eval=True)


@pytest.mark.parametrize(
    ("high", "low", "folders"),
    [
        ("hr/{}.png", "lr/{}x3.png", ("hr", "lr")),
        ("hr/{}.png", "lr/X3/{}x3.png", ("hr", "lr")),
        ("hr/{}_HR.png", "lr/{}_LR.bmp", ("hr", "lr")),
        ("hr/{}.png", "lr/{}.png", ("hr", "lr")),
        ("hr/{}/im.png", "lr/{}/im.png", ("hr", "lr")),
        ("d/{}_SRF_3_HR.png", "d/{}_SRF_3_LR.png", ("d", "d")),
        ("d/{}.png", "d/small/{}.png", ("d", "d/small")),
    ],
)
def test_given_lr_is_matched_by_name_and_stored_as_it_is(high, low, folders):
    smalls = [imresize(photo(60, 90, number), 1 / 3) // 2 * 2 for number in range(2)]
    for number, name in enumerate(["0001", "0011"]):
        (
            put_image(high.format(name), photo(62, 91, number)),
            put_image(low.format(name), smalls[number]),
        )
        if "X3" in low:
            put_image(f"lr/X2/{name}x2.png", photo(31, 45))
    srdata.prepare(folders[0], "a.h5", lr_dir=folders[1], preset="edsr", eval=True)
    for (lr, hr), small in zip(H5EvalDataset("a.h5"), smalls, strict=True):
        np.testing.assert_array_equal((lr * 255).round().permute(1, 2, 0), small)
        assert hr.shape == (3, 60, 90)


def test_unmatched_names_and_wrong_sizes_are_all_listed():
    for name in ("good", "lonely", "wrong"):
        put_image(f"hr/{name}.png", photo(60, 63))
    put_image("lr/good.png", imresize(photo(60, 63), 1 / 3))
    put_image("lr/wrong.png", photo(20, 20)), put_image("lr/extra.png", photo(20, 20))
    result = cli("prepare", "--images-dir", "hr", "--lr-dir", "lr")
    assert result.exit_code == 1
    assert re.findall(r"\n  (\w+)\.png", result.stderr) == ["lonely", "wrong", "extra"]
    assert "should be 21x20, not 20x20" in result.stderr


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_matlabs_own_pairs_pass_clean(reference, scale):
    folder = reference / f"matlab/x{scale}"
    assert not srdata.prepare(folder / "HR", lr_dir=folder / "LR", scale=scale).warnings


def test_blurred_noisy_and_compressed_lr_passes_clean():
    image = Image.fromarray(HR)
    packed = io.BytesIO()
    image.resize((50, 40), Image.Resampling.BOX).save(packed, "JPEG", quality=25)
    noise = np.random.default_rng(0).normal(0, 25, (40, 50, 3))
    for lr in (
        np.asarray(Image.open(packed)),
        np.asarray(image.filter(ImageFilter.GaussianBlur(4)).resize((50, 40))),
        (imresize(HR, 1 / 4) + noise).clip(0, 255).astype(np.uint8),
    ):
        assert not build(lr).warnings


@pytest.mark.parametrize(
    ("lr", "scale", "right", "down"),
    [
        (HR[::4, ::4], 4, 1.5, 1.5),
        (HR[::2, ::2], 2, 0.5, 0.5),
        (imresize(np.roll(HR, 1, axis=1), 1 / 4), 4, 1, 0),
        (imresize(np.roll(HR, (-9, 22), axis=(0, 1)), 1 / 4), 4, 22, -9),
    ],
)
def test_a_shifted_pair_draws_a_warning_with_the_offset(lr, scale, right, down):
    with pytest.warns(SRDataWarning, match=r"a\.png.*shifted") as caught:
        build(lr, scale=scale)
    measured = re.search(r"x (\S+), y (\S+) HR", str(caught[0].message)).groups()
    assert list(map(float, measured)) == pytest.approx([right, down], abs=0.3)


@pytest.mark.parametrize("other", [photo(160, 200, 2), HR[::-1], np.zeros_like(HR)])
def test_another_picture_draws_a_warning(other):
    with pytest.warns(SRDataWarning, match="same picture"):
        build(imresize(other, 1 / 4))


def test_given_lr_is_augmented_only_by_turning():
    build(imresize(HR, 1 / 4))
    options = {"lr_dir": "lr", "scale": 4}
    with pytest.warns(SRDataWarning, match="only rotates"):
        turned = srdata.prepare("hr", with_aug=True, **options)
    assert turned.pairs == 4 * srdata.prepare("hr", **options).pairs
    with pytest.raises(SRDataError, match="--blur"):
        srdata.prepare("hr", blur=1, **options)


@pytest.mark.parametrize("size", [(160, 200), (162, 203)])
def test_lr_that_is_enlarged_already_serves_as_it_is(size):
    hr = photo(162, 203)
    enlarged = np.asarray(Image.fromarray(hr).filter(ImageFilter.GaussianBlur(2)))[
        : size[0], : size[1]
    ]
    put_image("hr/a.png", hr), put_image("lr/a.png", enlarged)
    options = {"lr_dir": "lr", "scale": 4, "color": "rgb", "eval": True}
    ((lr, _),) = H5EvalDataset(srdata.prepare("hr", **options).path)
    np.testing.assert_array_equal((lr * 255).round().permute(1, 2, 0), enlarged[:160, :200])
    with pytest.warns(SRDataWarning, match=r"already enlarged.* shrunk.*--scale 1"):
        ((lr, _),) = H5EvalDataset(srdata.prepare("hr", preset="edsr", **options).path)
    small = imresize(enlarged[:160, :200], 1 / 4)
    np.testing.assert_array_equal((lr * 255).round().permute(1, 2, 0), small)
    put_image("lr/a.png", np.roll(enlarged, 5, axis=1))
    with pytest.warns(SRDataWarning, match="shifted"):
        srdata.prepare("hr", **options)


@pytest.mark.parametrize(("scale", "multiple"), [(2, 12), (3, 12), (4, 12), (4, 32)])
def test_lr_made_from_a_cut_hr_is_paired_with_that_cut(scale, multiple):
    for number, (height, width) in enumerate([(107, 131), (96, 96), (118, 142)]):
        hr = photo(height, width, number)
        cut = hr[: height // multiple * multiple, : width // multiple * multiple]
        put_image(f"original/{number}.png", hr), put_image(f"cut/{number}.png", cut)
        put_image(f"lr/{number}.png", imresize(cut, 1 / scale))
    options = {"lr_dir": "lr", "scale": scale, "preset": "fsrcnn"}
    with pytest.warns(SRDataWarning, match=f"multiple of {multiple}"):
        built, dry = (srdata.prepare("original", **options, dry_run=d) for d in (False, True))
    assert (built.content_id, dry.pairs) == (
        srdata.prepare("cut", **options).content_id,
        built.pairs,
    )


def write_pairs(high, low, numbers=(1, 4, 10, 11)):
    for n in numbers:
        put_image(high.format(n=n, odd=n % 2), photo(64, 80, n))
        put_image(low.format(n=n, odd=n % 2), imresize(photo(64, 80, n), 1 / 4))


def check_pairs(path, count=4):
    dataset = H5EvalDataset(path)
    assert len(dataset) == count
    for lr, hr in dataset:
        levels = (hr * 255).round().byte()
        assert (lr * 255).round().byte().equal(imresize(levels, 1 / 4))


@pytest.mark.parametrize(
    ("high", "low"),
    [
        ("hr/im{n}_HR_x4.png", "lr/im{n}_LRBI_x4.png"),
        ("hr/Canon_{n:03}_HR.png", "lr/Canon_{n:03}_LR4.png"),
        ("hr/{n}.png", "lr/{n}_bicLRx4.png"),
        ("hr/{n:03}H.png", "lr/{n:03}L.png"),
        ("hr/{odd}_hr/{n:03}_hr.png", "lr/{odd}_lr/{n:03}_lr4.png"),
        ("hr/{n}_sharp/001.png", "lr/X4/{n}_small/001.png"),
    ],
)
def test_names_that_differ_only_by_tags_are_paired_in_silence(high, low):
    write_pairs(high, low)
    check_pairs(srdata.prepare("hr", lr_dir="lr", scale=4, preset="edsr", eval=True).path)


@pytest.mark.parametrize(
    ("high", "low"),
    [
        ("hr/{n:04}.png", "lr/{n:04}x4w1.png"),
        ("hr/big-{n}.png", "lr/thumb {n:05}.bmp"),
        ("hr/{n}.png", "lr/{n}_noise{odd}.png"),
        ("hr/清晰{n}.png", "lr/模糊{n}.png"),
    ],
)
def test_tags_that_nobody_listed_are_inferred_and_said(high, low):
    write_pairs(high, low)
    with pytest.warns(SRDataWarning, match="Inferred 4 pairs .* goes with"):
        check_pairs(srdata.prepare("hr", lr_dir="lr", scale=4, preset="edsr", eval=True).path)


@pytest.mark.filterwarnings("ignore:Inferred", "ignore:Used only the ground truth")
@pytest.mark.parametrize(
    ("high", "low", "beside"),
    [
        ("d/{n:03}H.png", "d/{n:03}L.png", None),
        ("d/im{n}_HR_x4.png", "d/im{n}_LRBI_x4.png", None),
        ("d/4/c_{n}_HR.png", "d/4/c_{n}_LR4.png", "d/2/c_{n}_LR2.png"),
        ("d/i_{n}_SRF_4_HR.png", "d/i_{n}_SRF_4_LR.png", "d/i_{n}_SRF_4_Kim.png"),
    ],
)
def test_one_folder_can_hold_both_halves(high, low, beside):
    write_pairs(high, low)
    for n in (1, 4, 10, 11) if beside else ():
        put_image(beside.format(n=n), imresize(imresize(photo(64, 80, n), 1 / 2), 2))
    check_pairs(srdata.prepare("d", lr_dir="d", scale=4, preset="edsr", eval=True).path)


def test_an_inference_that_the_pictures_deny_is_refused():
    write_pairs("hr/a{n}.png", "lr/b{n}.png")
    put_image("lr/b4.png", imresize(photo(64, 80, 4)[::-1], 1 / 4))
    with pytest.raises(SRDataError, match=r"1 file cannot.*\n  a4\.png: .*b4\.png does not look"):
        srdata.prepare("hr", lr_dir="lr", scale=4)
    for n in (1, 10, 11):
        put_image(f"lr/b{n}.png", imresize(photo(64, 80, n)[::-1], 1 / 4))
    with pytest.raises(SRDataError, match=r"a1\.png: has no LR image"):
        srdata.prepare("hr", lr_dir="lr", scale=4)


def test_an_hr_image_is_paired_with_each_of_its_numbered_inputs():
    write_pairs("hr/{n}.png", "lr/{n}x4w1.png"), write_pairs("hr/{n}.png", "lr/{n}x4w2.png")
    options = {"lr_dir": "lr", "scale": 4, "preset": "edsr", "eval": True}
    with pytest.warns(SRDataWarning, match="Inferred 8 pairs"):
        check_pairs(srdata.prepare("hr", **options).path, 8)
    with pytest.warns(SRDataWarning, match="Inferred"):
        check_pairs(srdata.prepare("hr", exclude=["*w2.png", "11.png"], **options).path, 3)


def test_of_two_kinds_of_lr_image_none_is_picked():
    write_pairs("hr/{n}.png", "lr/{n}_soft.png"), write_pairs("hr/{n}.png", "lr/{n}_hard.png")
    with pytest.raises(SRDataError, match=r"several kinds.*--exclude"):
        srdata.prepare("hr", lr_dir="lr", scale=4)


@pytest.mark.parametrize("enlarged", [False, True])
def test_lr_with_red_and_blue_exchanged_draws_one_warning(enlarged):
    for number in range(3):
        lr = imresize(photo(121, 150, number)[:120, :148, ::-1], 1 / 4)
        put_image(f"hr/{number}.png", photo(121, 150, number))
        put_image(f"lr/{number}.png", imresize(lr, 4) if enlarged else lr)
    with pytest.warns(
        SRDataWarning, match=r"0\.png, 1\.png, 2\.png: .*red and blue.*BGR"
    ) as caught:
        srdata.prepare("hr", lr_dir="lr", scale=4)
    assert len(caught) == 1


def test_grey_lr_for_colour_hr_warns_only_if_it_holds_y():
    lr = imresize(HR, 1 / 4)
    assert not build(np.asarray(Image.fromarray(lr).convert("L"))).warnings
    with pytest.warns(SRDataWarning, match="holds Y alone"):
        build(srdata.rgb_to_y(lr))
