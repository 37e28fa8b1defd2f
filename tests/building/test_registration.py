"""Real pairs: ``--align`` and ``--match-color``, and the message that a set gets without them."""

import json
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import torch
from helpers import SAMPLES, cli, put_image, write_clip
from PIL import Image

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning, imresize
from srdata.building.warps import moved, shift, zoom

SCENE = np.asarray(Image.open(SAMPLES / "eval/astronaut.png"))
OTHER = np.asarray(Image.open(SAMPLES / "train/coffee.png"))
OPTIONS = {"lr_dir": "lr", "scale": 4, "preset": "edsr", "patch_size": 8, "stride": 8}
TURN = np.vstack([cv2.getRotationMatrix2D((256, 256), 1.5, 1.03), [0, 0, 1]])
WARPS = {
    "shift": shift(-31.3, -12.6),
    "turn": shift(-30, -30) @ TURN,
    "aspect": shift(-20, -20) @ zoom(0.95, 1.15),
    "larger": shift(-40, -40) @ zoom(1.5),
    "perspective": shift(-15, -15) @ np.array([[1.02, 0, 0], [0, 1, 0], [8e-5, 4e-5, 1]]),
}


def seen(warp, scene=SCENE):
    side = round(450 * np.sqrt(np.linalg.det(warp[:2, :2])))
    return cv2.warpPerspective(scene, warp, (side, side), flags=cv2.INTER_LANCZOS4)


def camera(scene=SCENE, cast=True, scale=4):
    """Return LR with blur and noise, and with another exposure, gamma and white balance."""
    lr = imresize(cv2.GaussianBlur(scene.astype(np.float32), (0, 0), 1.2), 1 / scale).clip(0)
    lr = 255 * (lr / 255) ** 0.9 * [0.95, 0.85, 0.75] if cast else lr
    return (lr + np.random.default_rng(0).normal(0, 3, lr.shape)).round().clip(0, 255).astype("u1")


def put(hr, lr, name="a.png"):
    put_image(f"hr/{name}", hr), put_image(f"lr/{name}", lr)


def records(path):
    with h5py.File(path) as file:
        return [source["registration"] for source in json.loads(file["sources"][()].tobytes())]


def error_of(record, truth):
    places = np.mgrid[30:100:4j, 30:100:4j].reshape(2, -1).T
    return np.linalg.norm(
        moved(np.array(record["warp"]), places) - moved(truth, places), axis=1
    ).mean()


def whole_pair(**options):
    options = {"lr_dir": "lr", "scale": 4, "preset": "edsr", "eval": True, **options}
    path = srdata.prepare("hr", **options).path
    lr, hr = (255 * each.permute(1, 2, 0).numpy() for each in H5EvalDataset(path)[0])
    return lr.round(), hr, records(path)[0]


@pytest.mark.parametrize("name", WARPS)
def test_a_warp_is_undone_and_lr_is_only_cropped(name):
    put(seen(WARPS[name]), given := camera())
    lr, hr, record = whole_pair(align=True, match_color=True)
    top, left, height, width = record["crop"]
    assert error_of(record, WARPS[name] @ zoom(4)) < 0.15 and min(height, width) > 100
    assert (record["warp"][2][0] != 0) == (name == "perspective") and record["holes"] == 0
    assert np.array_equal(lr, given[top : top + height, left : left + width])
    truth = 255 * (SCENE[4 * top :, 4 * left :][: len(hr), : hr.shape[1]] / 255) ** 0.9
    assert np.abs(hr - truth * [0.95, 0.85, 0.75]).mean() < 2.5


def test_hr_keeps_its_fine_detail():
    put(
        SCENE,
        camera(
            cv2.warpPerspective(SCENE, TURN @ zoom(1 / 1.03), (512, 512), flags=cv2.INTER_LANCZOS4),
            cast=False,
        ),
    )
    _, hr, record = whole_pair(align=True)
    top, left = (4 * at for at in record["crop"][:2])
    ours, theirs = (each[40:400, 40:400, 1].astype("f4") for each in (hr, SCENE[top:, left:]))
    detail = [np.std(each - cv2.GaussianBlur(each, (0, 0), 1)) for each in (ours, theirs)]
    assert detail[0] > 0.95 * detail[1]


def test_black_bars_are_left_out():
    dvd = np.pad(imresize(SCENE, size=(110, 140)), ((14, 14), (0, 0), (0, 0)), constant_values=16)
    put(np.pad(SCENE, ((0, 0), (60, 60), (0, 0))), dvd)
    lr, hr, record = whole_pair(align=True)
    top, _, height, width = record["crop"]
    assert top >= 14 and 120 < top + height <= 124 and width > 130
    assert np.abs(imresize(hr, 1 / 4) - lr).mean() < 1.5


def test_two_lenses_on_one_sensor_share_the_middle():
    wide = np.asarray(Image.fromarray(OTHER).resize((384, 384)))
    wide = wide.copy()
    wide[120:248, 130:258] = camera(cast=False)
    put(SCENE[:384, :384], wide)
    assert whole_pair(align=True)[2]["crop"] == [120, 130, 96, 96]


@pytest.mark.parametrize("frames", [None, 3])
def test_no_pair_holds_a_subtitle_and_a_clip_shares_one_warp(frames):
    scenes = [np.roll(SCENE, 5 * at, axis=1) for at in range(4)]
    inputs = [camera(scene) for scene in scenes]
    cv2.putText(inputs[2], "Hello", (40, 100), 0, 0.6, (255, 0, 255), 2)
    write_clip("hr/a", [seen(WARPS["turn"], scene) for scene in scenes]), write_clip("lr/a", inputs)
    built = srdata.prepare("hr", align=True, match_color=True, frames=frames, **OPTIONS)
    dataset, holes = H5PatchDataset(built.path, random_crop=True), records(built.path)
    assert [each["holes"] > 0.03 for each in holes] == [False, False, True, False]
    assert built.dropped_for_holes < built.pairs and srdata.verify(built.path).ok
    assert len({str(each["warp"]) for each in holes}) == (1 if frames else 4)
    for lr, _ in dataset:
        assert not ((lr.select(-3, 1) == 0) & (lr.select(-3, 2) == 1)).any()


@pytest.mark.parametrize(
    "lr",
    [
        camera(OTHER),
        camera(SCENE[:, ::-1]),
        np.full((128, 128, 3), 90, np.uint8),
        np.vstack([camera()[:35], camera(OTHER)[:93, :128]]),
    ],
)
def test_a_pair_that_does_not_line_up_is_a_bad_file(lr):
    put(SCENE, camera(cast=False)), put(SCENE, lr, "b.png")
    with pytest.raises(SRDataError, match=r"b\.png: (cannot be registered|differs from)"):
        srdata.prepare("hr", align=True, **OPTIONS)
    with pytest.warns(SRDataWarning, match="Skipped b.png"):
        assert srdata.prepare("hr", align=True, skip_bad=True, **OPTIONS).sources == 1


@pytest.mark.parametrize("lr", [np.roll(SCENE, 3, 1), np.roll(SCENE, 24, 1), SCENE[::-1]])
@pytest.mark.parametrize("match_color", [False, True])
def test_a_frame_that_is_off_the_warp_of_its_clip_is_in_no_pair(lr, match_color):
    write_clip("hr/a", [SCENE] * 4 + [SCENE // 60])
    write_clip(
        "lr/a", [camera(each, cast=False) for each in (SCENE, SCENE, SCENE, lr, SCENE // 60)]
    )
    with pytest.warns(SRDataWarning, match="does not line up") as caught:
        built = srdata.prepare("hr", align=True, match_color=match_color, frames=3, **OPTIONS)
    assert [each["holes"] for each in records(built.path)] == [0, 0, 0, 1, 0]
    assert built.registration["worst_error"] > 2.5 and len(caught) == 1


def test_parallax_becomes_a_hole():
    nearer = SCENE.copy()
    nearer[256:448, 128:320] = SCENE[256:448, 132:324]
    put(SCENE, camera(nearer, cast=False))
    _, hr, _ = whole_pair(align=True)
    assert np.isnan(hr[256:448, 128:320]).mean() > 0.9 and not np.isnan(hr[:160]).any()


def test_highlights_stay_white_and_in_place_when_lr_is_overexposed():
    put(SCENE, camera((SCENE * 1.8).clip(0, 255), cast=False))
    _, hr, record = whole_pair(align=True, match_color=True)
    top, left = (4 * at for at in record["crop"][:2])
    white = SCENE[top:, left:][: len(hr), : hr.shape[1]].min(axis=2) > 190
    assert np.nanpercentile(hr[white], 1) > 250 and error_of(record, zoom(4)) < 0.2


def test_stripes_leave_the_warp_open_and_a_soft_hr_is_refused():
    stripes = np.dstack([np.tile(SCENE[200, :, 1], (512, 1))] * 3)
    put(stripes, camera(stripes)), put(SCENE, camera(scale=2), "b.png")
    with pytest.raises(SRDataError, match=r"(?s)cannot be registered.*Lower --scale"):
        srdata.prepare("hr", align=True, **OPTIONS)


def test_builds_repeat_and_the_file_tells_what_was_done():
    for name in "shift", "turn", "perspective":
        put(seen(WARPS[name]), camera(), f"{name}.png")
    options = OPTIONS | {"align": True, "match_color": True}
    built = srdata.prepare("hr", "a.h5", jobs=1, **options)
    shards = [srdata.prepare("hr", shard=(part, 2), jobs=2, **options).path for part in range(2)]
    assert srdata.merge(shards, "b.h5").content_id == built.content_id
    assert srdata.prepare("hr", dry_run=True, **options).pairs >= built.pairs
    assert built.format_version == 3 and built.registration["color_change"] > 5
    assert "HR pixels remain" in cli("info", "a.h5").output
    first = srdata.preview("a.h5", "a.png", worst=True).indices[0]
    assert H5PatchDataset("a.h5").locate(first).source == built.registration["worst"]


@pytest.mark.parametrize("depth", [1, 257])
def test_evaluate_takes_the_same_options(depth):
    lr = camera()[..., 1]
    lr[60:75, 60:75] = 255 - lr[60:75, 60:75]
    put(*(each.astype(f"u{1 + (depth > 1)}") * depth for each in (seen(WARPS["turn"])[..., 1], lr)))
    options = {"lr_dir": "lr", "scale": 4, "align": True, "match_color": True}
    (row,) = srdata.evaluate("hr", **options)
    stored = srdata.prepare("hr", preset="edsr", eval=True, **options).path
    with pytest.warns(SRDataWarning, match="not exact bicubic"):
        assert 25 < row.psnr == pytest.approx(srdata.evaluate(stored)[0].psnr, abs=0.02)


def test_colours_are_matched_without_moving_a_pixel():
    put(SCENE, camera())
    _, hr, _ = whole_pair(match_color=True)
    assert np.abs(hr - 255 * (SCENE / 255) ** 0.9 * [0.95, 0.85, 0.75]).mean() < 1.5


@pytest.mark.parametrize("preset, side", [("edsr", 4), ("srcnn", 1)])
def test_enlarged_lr_is_shrunk_only_for_small_inputs(preset, side, recwarn):
    put(seen(WARPS["turn"]), imresize(camera(cast=False), 4))
    lr, hr, record = whole_pair(align=True, preset=preset, color="rgb")
    assert len(hr) == side * len(lr) and len(recwarn) == (side > 1)
    assert error_of(record, WARPS["turn"] @ zoom(side)) < 0.3


@pytest.mark.filterwarnings("ignore:.*already enlarged")
def test_enlarged_lr_that_ends_within_a_block_is_cropped_to_whole_ones():
    put(SCENE[8:413, :503], imresize(camera(cast=False), 4)[:405, :503])
    lr, hr, _ = whole_pair(align=True, scale=3.5)
    assert np.divide(hr.shape[:2], lr.shape[:2]).tolist() == [3.5, 3.5]


def test_an_object_that_only_hr_has_does_not_bend_the_colours():
    scene = (60 + 0.7 * SCENE).astype(np.uint8)
    marked = scene.copy()
    marked[200:320, 200:320] = 0
    put(marked, imresize(scene, 1 / 4))
    _, hr, _ = whole_pair(match_color=True)
    assert np.abs(hr - scene)[:190].max() < 4


@pytest.mark.parametrize(("share", "fill"), [(0.28, 0.5), (0.45, np.nan)])
def test_a_part_that_lr_lacks_pulls_neither_the_warp_nor_the_colours(share, fill):
    lr = camera(cast=False) / np.float32(255)
    lr[:, : int(128 * share)] = fill
    Path("hr").mkdir(), Path("lr").mkdir()
    np.save("hr/a.npy", seen(WARPS["shift"]) / np.float32(255)), np.save("lr/a.npy", lr)
    _, _, record = whole_pair(align=True, match_color=True, range="0:1")
    assert error_of(record, WARPS["shift"] @ zoom(4)) < 0.15 and record["color_change"] < 2


def test_without_the_options_one_message_sums_up_the_set():
    zoomed = np.vstack([cv2.getRotationMatrix2D((255.5, 255.5), 0, 1.015), [0, 0, 1]])
    for number in range(3):
        scene = np.rot90(SCENE, number).copy()
        put(scene, camera(cv2.warpPerspective(scene, zoomed, (512, 512))), f"{number}.png")
    said = r"3 of 3 pairs .* zoomed by \+1\.[456]%.* Add --align and --match-color"
    for work in srdata.prepare, srdata.evaluate:
        with pytest.warns(SRDataWarning, match=said) as caught:
            work("hr", lr_dir="lr", scale=4)
        assert len(caught) == 1


@pytest.mark.parametrize("warp", [shift(30, 12), shift(-5, 0) @ zoom(1.02, 1)])
def test_a_shift_or_a_stretch_is_not_taken_for_a_cast(warp):
    moved_scene = cv2.warpPerspective(SCENE, warp, (512, 512), borderMode=cv2.BORDER_REFLECT)
    put(SCENE, camera(moved_scene, cast=False))
    with pytest.warns(SRDataWarning, match=r"Add --align\."):
        srdata.prepare("hr", **OPTIONS)


def test_registered_sets_draw_no_message_and_lose_next_to_nothing(reference):
    realsr, city = reference / "real_pairs/realsr", reference / "real_pairs/city100"
    assert not srdata.prepare(realsr / "HR", lr_dir=realsr / "LR", scale=4).warnings
    shutil.copytree(city, "city")
    with pytest.warns(SRDataWarning, match="already enlarged") as caught:
        built = srdata.prepare("city", lr_dir="city", preset="edsr", align=True)
        assert srdata.evaluate("city", torch.nn.Upsample(scale_factor=3), lr_dir="city", scale=3)
    assert built.sources == 3 and built.dropped_for_holes <= 1
    assert all("already enlarged" in str(each.message) for each in caught)
