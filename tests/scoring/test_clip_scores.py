"""Scoring, enlarging with and training networks that take several frames."""

from statistics import fmean

import numpy as np
import pytest
import torch
from helpers import cli, panning, write_clip, write_video
from PIL import Image
from torch.nn.functional import interpolate

import srdata
from srdata import SRDataError
from srdata.inference.clips import window_around


def flat(levels):
    return [np.full((24, 24, 3), level, np.uint8) for level in levels]


class Watching:
    """Enlarges by nearest, and notes the level of each frame that it is given."""

    def __init__(self, frames=None, whole=False):
        self.frames, self.whole, self.seen = frames, whole, []

    def __call__(self, clip):
        count, frames, *_ = clip.shape
        assert clip.ndim == 5 and self.frames in (None, frames) and clip.shape[2] == 3
        if clip.shape[-1] < 48:  # The trials are larger.
            self.seen.append((clip[0, :, 0, 0, 0] * 255).round().int().tolist())
        large = interpolate(clip.flatten(0, 1), scale_factor=2).unflatten(0, (count, frames))
        return large if self.whole else large[:, frames // 2]


def test_bicubic_gives_the_reference_values(reference):
    (row,) = srdata.evaluate(reference / "clips", scale=4, clips=True)
    assert (row.psnr, row.ssim) == pytest.approx((24.8402, 0.6816), abs=1.5e-4)


def test_a_score_is_the_mean_of_the_clips_means():
    clips = write_clip("in/a", panning(2)), write_clip("in/b", panning(5, 1))
    each = srdata.evaluate(clips, scale=2, clips=True)
    (row,) = srdata.evaluate("in", scale=2, clips=True)
    assert row.psnr == pytest.approx(fmean(clip.psnr for clip in each))
    assert [(clip.image, clip.frames) for clip in row.per_image] == [("a", 2), ("b", 5)]
    assert "in: 2 clips" in cli("evaluate", "in", "--scale", 2, "--clips", "--per-image").output


def test_a_window_is_padded_as_edvr_pads_it():
    assert [window_around(at, 5, 9) for at in (0, 1, 8)] == [
        [4, 3, 0, 1, 2],
        [4, 0, 1, 2, 3],
        [6, 7, 8, 5, 4],
    ]
    assert window_around(0, 5, 2) == [1, 1, 0, 1, 0]


@pytest.mark.parametrize("frames, whole", [(3, False), (7, False), (3, True), (None, True)])
def test_any_kind_of_network_scores_as_its_frames_do_in_tiles_too(frames, whole):
    write_clip("in/a", panning(8)), write_clip("in/b", panning(1, 1))
    single = srdata.evaluate(
        "in", lambda x: interpolate(x.expand(1, 3, -1, -1), scale_factor=2), scale=2, clips=True
    )
    for options in {}, {"tile": 12, "self_ensemble": True}:
        assert (
            srdata.evaluate("in", Watching(frames, whole), scale=2, **options)[1].psnr
            == single[1].psnr
        )


@pytest.mark.filterwarnings("ignore::srdata.SRDataWarning")
def test_neighbours_come_in_numeric_order_and_from_the_same_shot():
    write_clip("in/a", flat([80, 90, 100, 110]), first=8), write_clip("in/b", flat([1, 2, 3]))
    window, whole = Watching(3), Watching(whole=True)
    srdata.upscale("in", "window", model=window, scale=2)
    srdata.upscale("in", "whole", model=whole, scale=2)
    assert window.seen[:5] == [
        [100, 80, 90],
        [80, 90, 100],
        [90, 100, 110],
        [100, 110, 90],
        [3, 1, 2],
    ]
    assert whole.seen == [[80, 90, 100, 110], [1, 2, 3]]
    assert np.asarray(Image.open("whole/a_10.png"))[0, 0, 0] == 100


@pytest.mark.parametrize("options", [{}, {"axes": "TYXC"}])
def test_the_frames_of_an_array_have_their_neighbours(options):
    network, frames = Watching(3), np.array(flat([10, 20, 30, 40]))
    large = srdata.upscale(frames, model=network, scale=2, **options)
    assert network.seen[-3:-1] == [[10, 20, 30], [20, 30, 40]]
    assert large[:, 0, 0, 0].tolist() == [10, 20, 30, 40]


def test_a_cut_in_a_video_parts_the_frames_that_a_network_sees():
    write_video("a.mp4", panning(4, 0, 24, 24) + panning(3, 2, 24, 24))
    for work in srdata.evaluate, lambda path, **options: srdata.upscale(path, "b.mp4", **options):
        work("a.mp4", model=(network := Watching(whole=True)), scale=2)
        assert list(map(len, network.seen)) == [4, 3]


class Net(torch.nn.Module):
    def __init__(self, frames, whole):
        super().__init__()
        self.whole, self.conv = whole, torch.nn.Conv2d(3 if whole else 3 * frames, 12, 3, padding=1)

    def forward(self, clip):
        count, frames, _, _, _ = clip.shape
        large = torch.pixel_shuffle(
            self.conv(clip.flatten(0, 1) if self.whole else clip.flatten(1, 2)), 2
        )
        return large.unflatten(0, (count, frames)) if self.whole else large


@pytest.mark.parametrize("whole", [False, True])
def test_train_gives_a_network_the_frames_and_label_that_it_takes(whole):
    for number in range(2):
        write_clip(f"in/{number}", panning(6, number))
    path = srdata.prepare("in", preset="edvr", scale=2, patch_size=16, stride=16).path
    run = srdata.train(path, model=(network := Net(3, whole)), steps=2, holdout=0.5)
    held = srdata.H5PatchDataset(path).split(0.5)[1]
    assert srdata.evaluate(held, network, scale=2)[1].psnr == pytest.approx(run.log[-1].psnr)
    assert torch.load(run.last)["recipe"]["frames"] == (5 if whole else 3)


def test_a_network_of_single_frames_trains_on_the_frames_of_a_clip_file():
    path = srdata.prepare(write_clip("a", panning(5)), preset="edvr", scale=2, patch_size=16).path
    assert "frames" not in torch.load(srdata.train(path, steps=1).last)["recipe"]
    with pytest.raises(SRDataError, match="takes 1 frame at a time"):
        srdata.train(path, frames=5, output_dir="b")
