"""No pair holds a missing pixel, or one that was resampled from it."""

import numpy as np
import pytest
import tifffile
import torch
from arrays import put_arrays, textured
from helpers import cli, everything, joined, resize_matrix, same

import srdata
from srdata import H5EvalDataset, H5PatchDataset, PatchLoader, SRDataError, SRDataWarning
from srdata.loading import fetcher, gpu

KELVIN = {"range": "270:300"}
SMALL = {"preset": "fsrcnn", "scale": 2, "patch_size": 8, "stride": 5}
BLUR = [{"blur": {"sigma": 1.5, "size": 7}}, {"resize": {"factor": 1, "of": "lr"}}]


def holed(height=120, width=131, mark=np.nan, number=0):
    image = textured(height, width, number=number)
    image[30:37, 41:50] = image[95, 100] = image[-1, 0] = mark
    return image


@pytest.fixture
def twins(monkeypatch):
    """Builds two files that differ only in what the holes are filled with."""

    def build(folder, **options):
        for name, level in (("low.h5", 0), ("high.h5", 65535)):

            def poison(planes, holes, level=level):
                planes[:, holes] = level / (257 if planes.dtype.kind == "f" else 1)

            monkeypatch.setattr("srdata.pixels.image.fill", poison)
            result = srdata.prepare(folder, name, **KELVIN, **options)
        assert result.pairs > 0
        assert result.content_id != srdata.info("low.h5").content_id
        return "low.h5", "high.h5"

    return build


def served(path, epochs=3, **options):
    loader = PatchLoader(H5PatchDataset(path, **options), 64)
    return joined(batch for _ in range(epochs) for batch in loader)


@pytest.mark.slow
@pytest.mark.parametrize("random_crop", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"scale": 3, "patch_size": 12, "stride": 5},
        {"preset": "vdsr", "scale": [2, 4], "patch_size": 12, "stride": 7, "label_border": 2},
        SMALL,
        SMALL | {"with_aug": True, "aug_flip": True},
        SMALL | {"blur": 2, "min_std": 3},
        SMALL | {"degrade": BLUR},
    ],
    ids=["upsampled", "two scales", "small", "augmented", "blurred", "live"],
)
def test_what_a_hole_holds_reaches_no_pair(twins, options, random_crop):
    files = twins(put_arrays("in", holed(), textured(50, 60)), **options)
    assert same(*(served(path, random_crop=random_crop) for path in files))


@pytest.mark.parametrize("random_crop", [False, True])
@pytest.mark.parametrize("recut", [{"patch_size": 13, "stride": 3}, {"degrade": BLUR}])
def test_nor_after_the_file_is_cut_or_degraded_in_another_way(twins, recut, random_crop):
    files = twins(put_arrays("in", holed()), **SMALL)
    assert same(*(served(path, random_crop=random_crop, **recut) for path in files))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "espcn"},
        {"blur": 1.5},
        {"jpeg": 50, "scale": 2},
        {"degrade": BLUR},
        {"degrade": [{"jpeg": {"quality": 50}}], "scale": 1},
        {"degrade": [{"resize": {"factor": 0.7, "method": "area"}}, *BLUR], "preset": "espcn"},
    ],
)
def test_the_truth_of_an_eval_file_is_nan_wherever_a_hole_has_reached(twins, options):
    files = twins(put_arrays("in", holed(200, 211)), eval=True, **options)
    (lr, hr), (other_lr, other_hr) = (H5EvalDataset(path)[0] for path in files)
    ratio = hr.shape[1] // lr.shape[1]
    reached = (lr != other_lr).repeat_interleave(ratio, 1).repeat_interleave(ratio, 2)
    assert reached.any() and hr[reached].isnan().all() and hr[0, 30:37, 41:50].isnan().all()
    assert hr.nan_to_num(-1).equal(other_hr.nan_to_num(-1))
    assert hr.isnan().float().mean() < 0.5 and lr.isfinite().all()


def test_holes_in_given_lr_images_are_kept_out_too(twins):
    small = srdata.imresize(textured(120, 130).astype(float), 1 / 2).clip(270, 300)
    small[40, 10] = np.nan
    put_arrays("lr", small.astype(np.float32))
    files = twins(put_arrays("hr", holed(120, 130)), lr_dir="lr", **SMALL)
    assert same(*(served(path, random_crop=True) for path in files))


def test_every_cutter_keeps_off_holes_in_the_same_way(monkeypatch):
    srdata.prepare(put_arrays("in", holed()), "a.h5", **KELVIN, **SMALL)
    compiled = served("a.h5", 1, random_crop=True, flips=True)
    monkeypatch.setenv("SRDATA_NO_NUMBA", "1")
    assert same(served("a.h5", 1, random_crop=True, flips=True), compiled)
    monkeypatch.setattr(fetcher, "CUTTING_DEVICES", ("cpu",))
    for room in (10**9, 99):
        monkeypatch.setattr(gpu, "room_on", lambda _, room=room: room)
        dataset = H5PatchDataset("a.h5", random_crop=True, flips=True)
        assert same(joined(PatchLoader(dataset, 64, device="cpu")), compiled)


def test_random_crops_still_move_on_a_plane_with_holes():
    srdata.prepare(put_arrays("in", holed()), "a.h5", **KELVIN, **SMALL)
    fixed, moved = (served("a.h5", 1, random_crop=crop)[1] for crop in (False, True))
    assert (fixed != moved).flatten(1).any(dim=1).float().mean() > 0.7


def test_exactly_the_pairs_that_touch_a_hole_are_dropped_and_counted():
    image = holed(120, 130)
    down, across = (resize_matrix(side, side // 2, 0.5) != 0 for side in image.shape)
    reached = down.astype(int) @ np.isnan(image) @ across.T > 0
    cells = [(y, x) for y in range(0, 53, 5) for x in range(0, 58, 5)]
    clean = [(2 * y, 2 * x) for y, x in cells if not reached[y : y + 8, x : x + 8].any()]
    result = srdata.prepare(put_arrays("in", image), "a.h5", aug_flip=True, **KELVIN, **SMALL)
    assert (result.pairs, result.missing) == (2 * len(clean), 65)
    assert (result.dropped_for_holes, result.dropped) == (2 * (len(cells) - len(clean)), 0)
    dataset = H5PatchDataset("a.h5")
    assert [(at.y, at.x) for at in map(dataset.locate, range(len(clean)))] == clean
    assert f"{result.dropped_for_holes} pairs" in cli("info", "a.h5").stdout


def test_nan_a_flag_and_a_geotiffs_tag_mark_the_same_holes():
    tifffile.imwrite("tag.tif", holed(mark=-9999), extratags=[(42113, "s", 0, "-9999")])
    np.save("flag.npy", holed(mark=-9999))
    np.save("nan.npy", holed())
    srdata.prepare("tag.tif", "tag.h5", **KELVIN)
    srdata.prepare("flag.npy", "flag.h5", nodata=-9999, **KELVIN)
    srdata.prepare("nan.npy", "nan.h5", **KELVIN)
    tag, flag, nan = (everything(H5PatchDataset(f"{name}.h5")) for name in ("tag", "flag", "nan"))
    assert same(tag, nan) and same(flag, nan)
    assert srdata.info("nan.h5").dropped_for_holes > 0


def test_a_hole_in_a_band_that_is_not_chosen_costs_nothing():
    image = textured(60, 60, bands=4)
    image[30, 30, 3] = np.nan
    options = {"color": "bands", **KELVIN, **SMALL}
    assert srdata.prepare(put_arrays("in", image), bands=[1, 2], **options).missing == 0
    assert srdata.prepare("in", **options).missing == 1


@pytest.mark.parametrize("options", [{}, KELVIN, {"range": "auto"}, {"white_level": 300}])
@pytest.mark.parametrize("mark", [-9999, -32768, 1e20])
def test_an_undeclared_mark_is_refused_with_the_option_that_reads_it(mark, options):
    with pytest.raises(SRDataError, match="pass --nodata") as refusal:
        srdata.prepare(put_arrays("in", holed(mark=mark)), **options)
    advised = float(str(refusal.value).split("--nodata ")[1].split(". ")[0])
    assert srdata.prepare("in", nodata=advised, **KELVIN).missing == 65


def test_an_unusual_mark_draws_a_warning():
    with pytest.warns(SRDataWarning, match="--nodata 0"):
        srdata.prepare(put_arrays("in", holed(mark=0)), **KELVIN)


def test_a_set_with_no_whole_patch_says_that_holes_are_the_cause():
    image = textured(60, 60)
    image[::10, ::10] = np.nan
    with pytest.raises(SRDataError, match="missing"):
        srdata.prepare(put_arrays("in", image), **KELVIN)


def test_holes_survive_shards_merging_and_export():
    put_arrays("in", holed(), textured(50, 60), holed(number=2))
    whole = srdata.prepare("in", "whole.h5", **KELVIN, **SMALL)
    shards = [srdata.prepare("in", f"{n}.h5", shard=(n, 2), **KELVIN, **SMALL).path for n in (0, 1)]
    assert srdata.merge(shards, "merged.h5").content_id == whole.content_id
    srdata.export("merged.h5", "classic.h5")
    expected = everything(H5PatchDataset("whole.h5"))
    assert same(everything(H5PatchDataset(shards)), expected)
    for got, wanted in zip(everything(H5PatchDataset("classic.h5")), expected, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-6)
    assert srdata.verify("merged.h5").ok and srdata.verify("classic.h5").ok


def test_check_takes_the_holes_of_an_eval_file_for_no_fault():
    srdata.prepare(put_arrays("in", holed()), "a.h5", eval=True, **KELVIN)
    assert srdata.check(H5EvalDataset("a.h5")).samples == 1
    assert srdata.verify("a.h5").ok
    with pytest.raises(SRDataError, match="not finite"):
        srdata.check(H5EvalDataset("a.h5", lambda lr, hr: (lr, hr / 0)))
