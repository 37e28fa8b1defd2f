"""Clips as samples: building them from the published layouts, serving them and splitting them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import torch
from helpers import panning, put_image, same, write_clip
from PIL import Image
from torch.utils.data import DataLoader

import srdata
from srdata import H5PatchDataset, PatchLoader, SRDataError, SRDataWarning

SMALL = {"preset": "edsr", "scale": 2, "patch_size": 16, "stride": 16}  # Two cells on a frame.


@pytest.fixture(scope="module")
def reds(tmp_path_factory):
    root = tmp_path_factory.mktemp("reds") / "train_sharp"
    for number in range(4):
        write_clip(root / f"{number:03}", panning(11, number), "{:08}.png")
    return root


@pytest.fixture(scope="module")
def clip_file(reds):
    return srdata.prepare(reds, reds.parent / "a.h5", frames=5, **SMALL).path


def test_each_frame_is_stored_once_and_any_length_needs_no_rebuild(reds, clip_file):
    stills, facts = srdata.prepare(reds, **SMALL), srdata.info(clip_file)
    assert (facts.clips, facts.pairs, facts.format_version) == (4, 4 * 7 * 2, 3)
    assert facts.size == pytest.approx(stills.size, abs=200) and srdata.verify(clip_file).ok
    for path in clip_file, stills.path:
        assert [x.shape for x in H5PatchDataset(path, frames=7)[0]] == [
            (7, 3, 16, 16),
            (7, 3, 32, 32),
        ]
        assert H5PatchDataset(path, frames=5, label="middle")[0][1].shape == (3, 32, 32)
    assert same(H5PatchDataset(clip_file, frames=0)[9], H5PatchDataset(stills.path)[9])


@pytest.mark.parametrize("numba", ["", "1"])
@pytest.mark.parametrize("label", ["all", "middle"])
def test_the_frames_of_a_sample_share_one_crop_and_orientation(
    reds, clip_file, label, numba, monkeypatch
):
    monkeypatch.setenv("SRDATA_NO_NUMBA", numba)
    options = {"random_crop": True, "flips": True, "reverse": True, "with_index": True}
    dataset, steps = H5PatchDataset(clip_file, interval=2, label=label, **options), set()
    for batch in PatchLoader(dataset, 5, shuffle=True):
        for lr, hr, index in zip(*batch, strict=True):
            at = dataset.locate(index)
            steps |= set(np.diff([int(Path(name).stem) for name in at.frames]))
            assert len({Path(name).parent for name in at.frames}) == 1
            wholes = [np.asarray(Image.open(reds / name)) for name in at.frames]
            for served, scale in (hr, 1), (lr, 2):
                planes = np.array([srdata.imresize(each, 1 / scale) for each in wholes])
                crops = planes[:, at.y // scale :, at.x // scale :][:, : 32 // scale, : 32 // scale]
                crops = np.rot90(crops, at.rotation // 90, (1, 2))[:, :, :: -1 if at.flipped else 1]
                expected = torch.tensor(crops.transpose(0, 3, 1, 2) / np.float32(255))
                assert served.equal(expected if served.ndim == 4 else expected[2])
    assert steps == {2, -2}


def test_numbers_order_the_frames_and_a_gap_or_a_short_clip_is_named():
    write_clip("in/walk", panning(12), "frame{}.png", 1)
    write_clip("in/short", panning(2, 1))
    Path("in/walk/frame3.png").unlink()
    built = srdata.prepare("in", frames=4, **SMALL)
    assert built.too_short == ["short", "walk/frame1.png"] and built.pairs == 6 * 2
    assert srdata.prepare("in", frames=4, dry_run=True, **SMALL).pairs == built.pairs
    assert H5PatchDataset(built.path).locate(8).frames == tuple(
        f"walk/frame{n}.png" for n in range(8, 12)
    )
    for too_long in (
        lambda: srdata.prepare("in", frames=10, **SMALL),
        lambda: H5PatchDataset(built.path, frames=10),
    ):
        with pytest.raises(SRDataError, match=r"[Nn]o clip .* in a row"):
            too_long()


def test_flat_folders_stacks_and_vimeos_list_are_clips():
    for number in range(3):
        frames = panning(7, number)
        write_clip("flat", frames, f"show{number}_f{{:03}}.png")
        write_clip(f"vimeo/sequences/00001/000{number}", frames, "im{}.png", 1)
        Path("stacks").mkdir(exist_ok=True)
        tifffile.imwrite(
            f"stacks/{number}.tif", np.array(frames), photometric="rgb", metadata={"axes": "TYXS"}
        )
    Path("vimeo/sep_trainlist.txt").write_text("00001/0000\n00001/0001\n00001/0002\n")
    built = [
        srdata.prepare(each, frames=7, **SMALL)
        for each in ("flat", "stacks", "vimeo/sep_trainlist.txt")
    ]
    assert [each.clips for each in built] == [3, 3, 3] and len({e.content_id for e in built}) == 1


def test_lr_frames_a_folder_deeper_pair_though_their_numbers_are_alike():
    for number in (1, 2, 3):
        frames = panning(3, number)
        write_clip(f"hr/00001/000{number}", frames, "im{}.png", 1)
        small = [srdata.imresize(frame, 1 / 2) for frame in frames]
        write_clip(f"lr/sequences/00001/000{number}", small, "im{}.png", 1)
    assert srdata.prepare("hr", lr_dir="lr", frames=3, **SMALL).sources == 9


def test_given_lr_frames_go_with_their_own_clip_even_if_a_list_leaves_some_out(reds):
    shutil.copytree(reds, "train_sharp")
    for number in range(4):
        small = [srdata.imresize(frame, 0.5) for frame in panning(11, number)]
        write_clip(f"bicubic/X2/{number:03}", small, "{:08}.png")
    Path("meta.txt").write_text("001 11 (48,64,3)\n003 11 (48,64,3)\n")
    given = srdata.prepare("meta.txt", "a.h5", lr_dir="bicubic/X2", frames=5, **SMALL)
    made = srdata.prepare("meta.txt", "b.h5", frames=5, **SMALL)
    assert given.clips == 2 and same(H5PatchDataset(given.path)[-1], H5PatchDataset(made.path)[-1])


@pytest.mark.parametrize("frames", [5, None])
def test_a_clip_stays_on_one_side_of_a_split_even_if_it_was_built_as_stills(reds, frames):
    dataset = H5PatchDataset(srdata.prepare(reds, frames=frames, **SMALL).path)
    for seed in range(3):
        halves = dataset.split(0.5, seed=seed)
        first, second = ({half.locate(i).source[:3] for i in range(len(half))} for half in halves)
        assert len(first) == len(second) == 2 and not first & second
    assert srdata.evaluate(halves[0], clips=True)[0].per_image[0].frames == 11


@pytest.mark.parametrize(
    "name", ["{clip}/scene{odd:05}", "{clip}/frame{at}_{odd}00ms", "{clip}_s00{tile}/{at:08}"]
)
def test_frames_that_skip_numbers_or_are_tiled_stay_on_one_side(name):
    for clip, tile in np.ndindex(4, 2):
        for at, frame in enumerate(panning(4, clip)):
            stem = name.format(clip=clip, tile=tile, at=at, odd=2 * at + 1)
            put_image(f"in/{stem}.png", frame[:, 16 * tile :][:, :48])
    dataset = H5PatchDataset(srdata.prepare("in", **SMALL).path)
    for seed in range(3):
        halves = dataset.split(0.5, seed=seed)
        first, second = ({half.locate(i).source[0] for i in range(len(half))} for half in halves)
        assert len(first) == len(second) == 2


def test_numbered_pictures_of_one_kind_are_no_clip_and_views_of_one_scene_stay_together():
    random, organ = np.random.default_rng(0), panning(1)[0]
    for number in range(12):  # Each differs from its neighbours as much as from any other.
        own = srdata.imresize(random.normal(0, 25, (6, 8, 1)), 8)
        put_image(f"scans/{number}.png", (organ + own).clip(0, 255).astype(np.uint8))
    assert len(H5PatchDataset(srdata.prepare("scans", **SMALL).path).split(0.25)[0]) == 3 * 2
    Path("scans/5.png").unlink()
    assert len(H5PatchDataset(srdata.prepare("scans", **SMALL).path).split(0.25)[0]) == 3 * 2
    for scene in range(4):
        write_clip("views", panning(3, scene), f"{scene}_cam{{}}.png")
    for half in H5PatchDataset(srdata.prepare("views", **SMALL).path).split(0.5):
        assert len({half.locate(i).source[0] for i in range(len(half))}) == 2


def test_the_tiles_of_a_photograph_stay_on_one_side():
    for number, tile in np.ndindex(4, 3):
        put_image(f"in/{number}_s00{tile}.png", np.roll(panning(1, tile)[0], 9 * number, 1))
    for half in H5PatchDataset(srdata.prepare("in", **SMALL).path).split(0.5):
        assert len({half.locate(i).source[0] for i in range(len(half))}) == 2


@pytest.mark.parametrize("name", ["{at}_s00{clip}", "frame{at}_cam{clip}", "sub{clip}_s00{at}"])
def test_a_sample_runs_along_time_and_not_across_tiles_or_cameras(name):
    for clip in range(3):
        for at, frame in enumerate(panning(3, clip)):
            put_image(f"in/{name.format(clip=clip, at=at)}.png", frame)
    dataset = H5PatchDataset(srdata.prepare("in", frames=3, **SMALL).path)
    assert dataset.locate(0).frames == tuple(f"{name.format(clip=0, at=n)}.png" for n in range(3))


def test_numbered_photographs_are_split_one_by_one_and_a_single_clip_is_named(reds):
    write_clip("photos", [panning(1, number)[0] for number in range(4)])
    assert len(H5PatchDataset(srdata.prepare("photos", **SMALL).path).split(0.25)[0]) == 2
    with pytest.warns(SRDataWarning, match="frames of one clip"):
        H5PatchDataset(srdata.prepare(reds / "000", **SMALL).path).split(0.5)
    with pytest.raises(SRDataError, match="add a second clip"):
        H5PatchDataset(srdata.prepare(reds / "000", frames=3, **SMALL).path).split(0.5)


def test_shards_part_no_clip(reds, clip_file):
    shards = [srdata.prepare(reds, frames=5, shard=(part, 3), **SMALL).path for part in range(3)]
    assert len(H5PatchDataset(shards)) == len(H5PatchDataset(clip_file))
    assert srdata.merge(shards, "a.h5").content_id == srdata.info(clip_file).content_id


def test_a_window_of_memory_serves_every_sample_and_resumes(clip_file):
    def loader():
        dataset = H5PatchDataset(clip_file, with_index=True, random_crop=True, reverse=True)
        return PatchLoader(dataset, 8, shuffle=True, memory="100MB")

    whole, stopped, resumed = list(loader()), loader(), loader()
    assert sorted(torch.cat([batch[2] for batch in whole]).tolist()) == list(range(56))
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert all(same(a, b) for a, b in zip(resumed, whole[1:], strict=True))


def test_check_preview_export_and_a_dataloader_take_clips(clip_file):
    dataset = H5PatchDataset(clip_file, label="middle")
    middle = torch.nn.Upsample(scale_factor=2)
    assert srdata.check(dataset, lambda lr: middle(lr[:, 2])).lr_shape == (5, 3, 16, 16)
    assert next(iter(DataLoader(dataset, 4)))[0].shape == (4, 5, 3, 16, 16)
    with Image.open(srdata.preview(clip_file, "a.png", count=2).path) as sheet:
        assert sheet.width > 5 * 96
    assert srdata.export(clip_file, "out", to="images").pairs == 44
    assert (
        srdata.prepare("out/HR", frames=5, **SMALL).content_id == srdata.info(clip_file).content_id
    )
    with h5py.File(srdata.export(clip_file, "classic.h5").path) as file:
        assert file["hr"].shape == (56, 5, 3, 32, 32)
    with pytest.raises(SRDataError, match="exported for another tool"):
        srdata.info("classic.h5")


def test_options_that_cannot_hold_of_clips_are_refused(reds, clip_file, patch_file):
    for refused, message in (
        (lambda: H5PatchDataset(clip_file, frames=4, label="middle"), "no middle"),
        (lambda: H5PatchDataset(patch_file, reverse=True), "Give frames"),
        (lambda: srdata.prepare(reds, frames=3, blur=(1, 2)), "each frame"),
        (lambda: srdata.prepare(reds, frames=3, layout="classic"), "many times"),
    ):
        with pytest.raises(SRDataError, match=message):
            refused()


def test_the_dropped_pairs_of_clips_with_holes_are_the_flat_ones():
    frames = np.random.default_rng(0).random((3, 64, 64), np.float32)
    frames[:, :32, :32], frames[1, -1, -1] = 0.5, np.nan
    Path("maps").mkdir()
    for number, frame in enumerate(frames):
        np.save(f"maps/{number}.npy", frame)
    built = srdata.prepare("maps", frames=3, min_std=4, color="y", **SMALL)
    assert built.pairs == 2 and len(srdata.preview(built.path, "a.png", dropped=True).indices) == 1
