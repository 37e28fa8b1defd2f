"""The `video` and `webp` steps, and what a chain does to a clip."""

import sys

import numpy as np
import pytest
import torch
from helpers import decibels, panning, photo, write_clip

import srdata
from srdata import Degradation, H5PatchDataset, SRDataError
from srdata.degradations.chain import draw_from, runs_on_a_gpu
from srdata.degradations.codecs import CODECS
from srdata.degradations.opencv import run_on_clip
from srdata.degradations.steps import make_program

PHOTO = (photo(75, 90).transpose(2, 0, 1) / 255).astype(np.float32)
STEPS = [{"video": {"codec": codec, "crf": 30}} for codec in CODECS]
STEPS += [{"video": {"codec": codec, "bitrate": 20_000}} for codec in CODECS]
STEPS += [{"webp": {"quality": 30}}]


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_a_codec_does_damage_that_repeats_exactly_and_keeps_a_flat_colour(step):
    chain = Degradation([step])
    first = chain(PHOTO, 1)
    assert 20 < decibels(first, PHOTO) < 45 and not runs_on_a_gpu(chain)
    for colour in [(200, 30, 90), (0, 0, 0), (255, 255, 255), (3, 250, 128), (77,)]:
        flat = np.ones((len(colour), 33, 50), np.float32) * np.reshape(colour, (-1, 1, 1)) / 255
        error = (chain(flat, 1) - flat) * 255
        assert np.abs(error if "crf" in str(step) else error.mean(axis=(1, 2))).max() < 0.5
        np.testing.assert_array_equal(chain(PHOTO, 1), first)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(
    "good, bad", [({"crf": 5}, {"crf": 31}), ({"bitrate": 1e6}, {"bitrate": 1e3})]
)
def test_a_worse_setting_does_more_damage(codec, good, bad):
    better, worse = (Degradation([{"video": {"codec": codec, **each}}]) for each in (good, bad))
    assert decibels(better(PHOTO, 1), PHOTO) > decibels(worse(PHOTO, 1), PHOTO) + 1


def test_a_video_step_needs_one_setting_and_its_extra(patch_file, monkeypatch):
    with pytest.raises(SRDataError, match="a crf or a bitrate"):
        Degradation([{"video": {"codec": "h264"}}])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(SRDataError, match="`video` extra"):
        H5PatchDataset(patch_file, degrade=STEPS[:1])


@pytest.fixture
def still_clip():
    return srdata.prepare(
        write_clip("a", panning(1) * 9), scale=1, preset="edsr", frames=9, noise=1
    ).path


def test_a_clip_draws_once_and_has_fresh_noise_in_each_frame(still_clip):
    blurred, _ = H5PatchDataset(still_clip, degrade=[{"blur": {"sigma": [0.5, 3]}}])[0]
    assert all(frame.equal(blurred[0]) for frame in blurred)
    lr, hr = H5PatchDataset(still_clip, degrade=[{"noise": {"sigma": [1, 20]}}])[0]
    noise = (lr - hr).flatten(1)
    assert torch.corrcoef(noise).fill_diagonal_(0).abs().max() < 0.1
    assert noise.std(dim=1).max() < 1.1 * noise.std(dim=1).min()


def test_a_value_drifts_by_no_more_than_it_may_and_stays_in_its_range(still_clip):
    lr, hr = H5PatchDataset(still_clip, degrade=[{"noise": {"sigma": [5, 15], "drift": 3}}])[0]
    sigmas = (lr - hr).flatten(1).std(dim=1) * 255
    assert 1 < sigmas.diff().abs().max() < 3.5 and 4.5 < sigmas.min() < sigmas.max() < 15.5


def test_a_codec_gets_the_frames_together():
    """Alone, a frame would be damaged alike wherever in a sample it came."""
    planes = [frame.transpose(2, 0, 1) for frame in panning(4)]
    program = make_program(
        draw_from(Degradation(STEPS[:1]), 0), (48, 64), 1, shift_blocks=False, clips=True
    )
    early, late = run_on_clip(planes[:3], program), run_on_clip(planes[1:], program)
    assert not np.array_equal(early[1][0], late[0][0])


def test_realbasicvsr_gives_the_same_samples_on_any_number_of_threads():
    path = srdata.prepare(write_clip("a", panning(6)), scale=2, preset="edvr", patch_size=16).path
    dataset = H5PatchDataset(path, degrade="realbasicvsr")
    one, three = (next(iter(srdata.PatchLoader(dataset, 2, jobs=jobs))) for jobs in (1, 3))
    dataset.set_epoch(0)
    assert one[0].shape == (2, 5, 3, 16, 16) and one[1].shape == (2, 3, 32, 32)
    assert one[0].equal(three[0]) and one[0][1].equal(dataset[1][0])
