"""Video files: their colours, cuts and faults, and enlarging one."""

import sys
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import cli, panning, put_image, write_video
from PIL import Image

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning

WHOLE = {"eval": True, "preset": "edsr", "scale": 2}
CLIPS = {"preset": "edsr", "scale": 2, "patch_size": 24, "frames": 3}
BICUBIC = {"model": "bicubic", "scale": 2}


def frames_of(path, **options):
    dataset = H5EvalDataset(srdata.prepare(path, "frames.h5", **WHOLE, **options).path)
    return np.array([hr.permute(1, 2, 0).numpy() * 255 for _, hr in dataset])


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    "matrix, width",
    [((1, "ITU709"), 64), ((6, "ITU601"), 1280), ((2, "ITU601"), 64), ((2, "ITU709"), 1280)],
)
def test_frames_have_the_files_own_matrix_and_range_or_else_the_usual_ones(matrix, width, full):
    frames = np.tile(panning(3), (1, 1, width // 64, 1))
    error = frames_of(write_video("a.mp4", frames, matrix, full)) - frames
    assert np.abs(error.mean(axis=(0, 1, 2))).max() < 0.5 and np.abs(error).mean() < 1


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize("swaps", [False, True])
def test_a_phones_rotation_and_mirroring_are_applied(signs, swaps):
    """An MP4's track header holds a matrix that takes each stored (x, y) to where it is shown."""
    contents = bytearray(Path(write_video("a.mp4", frames := panning(2))).read_bytes())
    at, matrix = contents.index(b"tkhd") + 44, np.diag(signs)[:, :: -1 if swaps else 1]
    contents[at : at + 20] = (np.insert(matrix, 2, 0) * 65536).astype(">i4").tobytes()
    Path("a.mp4").write_bytes(contents)
    y, x = np.indices(frames[0].shape[:2])
    across, down = (each - each.min() for each in np.tensordot(matrix.T, [x, y], 1))
    assert np.abs(frames_of("a.mp4")[:, down, across] - frames).mean() < 1


@pytest.mark.parametrize("ending", [".mp4", ".mkv", ".ts", ".avi"])
def test_no_sample_spans_a_cut_with_any_number_of_jobs(ending):
    path = write_video(f"a{ending}", panning(6) + panning(2, 1) + panning(5, 2))
    built = srdata.prepare(path, jobs=1, **CLIPS)
    assert (built.pairs, built.clips, built.too_short) == (4 + 3, 2, [f"a[6]{ending}"])
    assert H5PatchDataset(built.path).locate(4).frames == tuple(
        f"a[{n}]{ending}" for n in (8, 9, 10)
    )
    assert srdata.prepare(path, jobs=4, **CLIPS).content_id == built.content_id


@pytest.mark.parametrize(
    "name, options", [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})]
)
def test_a_file_that_is_cut_short_is_named(name, options):
    whole = Path(write_video(name, panning(30), **options)).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(SRDataError, match=rf"a(\[\d+\])?\{name[1:]}: is damaged or truncated"):
        srdata.prepare(name, **CLIPS)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_skipping_keeps_the_frames_before_a_file_ends(name):
    whole = Path(write_video(name, frames := panning(30))).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 4 // 5])
    with pytest.warns(SRDataWarning, match="is damaged or truncated"):
        kept = frames_of(name, skip_bad=True)
    assert 3 < len(kept) < 30 and np.abs(kept - frames[: len(kept)]).mean(axis=(1, 2, 3)).max() < 1


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_lossless_cut_begins_with_its_first_whole_frame(codec):
    """Its first packets hold frames that need the ones before the cut."""
    options = {"g": "12", "bf": "2", "x264-params": "open-gop=1:b-adapt=0:keyint=11:scenecut=0"}
    with av.open("whole.mkv", "w") as file:
        stream = file.add_stream(codec, 25, options, height=48, width=64)
        for pixels in [*panning(30), None]:
            file.mux(stream.encode(None if pixels is None else av.VideoFrame.from_ndarray(pixels)))
    with av.open("whole.mkv") as old, av.open("cut.mkv", "w") as new:
        packets = [packet for packet in old.demux() if packet.size]
        packets = packets[[at for at, each in enumerate(packets) if each.is_keyframe][1] :]
        shown = sum(packet.pts >= packets[0].pts for packet in packets)
        copy = new.add_stream_from_template(old.streams.video[0])
        for packet in packets:
            packet.stream = copy
            new.mux(packet)
    assert shown < len(packets)
    np.testing.assert_array_equal(frames_of("cut.mkv"), frames_of("whole.mkv")[-shown:])


def test_two_videos_that_are_named_one_by_one_are_a_pair_and_export_tells_of_cuts():
    frames = panning(4) + panning(4, 1)
    write_video("bluray.mp4", frames)
    write_video("dvd.mkv", [srdata.imresize(frame, 0.5) for frame in frames])
    built = srdata.prepare("bluray.mp4", lr_dir="dvd.mkv", **CLIPS)
    assert (built.sources, built.clips) == (8, 2)
    with pytest.warns(SRDataWarning, match=r"scene starts, as one does at bluray\[4\]"):
        srdata.export(built.path, "out", to="images")


def test_a_file_that_is_damaged_within_is_named_once():
    contents = bytearray(Path(write_video("a.mp4", panning(30))).read_bytes())
    middle = len(contents) * 2 // 3
    contents[middle : middle + 400] = np.random.default_rng(0).bytes(400)
    Path("a.mp4").write_bytes(contents)
    with pytest.raises(SRDataError, match=r"(?s)1 file cannot be used.*a\.mp4: is damaged"):
        srdata.prepare("a.mp4", **CLIPS)


def test_a_playlist_under_a_videos_name_is_not_followed():
    write_video("real.mp4", panning(3))
    Path("a.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(SRDataError, match="no video"):
        srdata.prepare("a.mp4", **CLIPS)


def test_videos_beside_pictures_count_only_for_clips_and_need_their_extra(monkeypatch):
    put_image("in/a.png", panning(1)[0])
    write_video("in/b.mp4", panning(3))
    assert len(frames_of("in")) == 1 and len(frames_of("in", frames=3)) == 4
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(SRDataError, match="`video` extra"):
        frames_of("in/b.mp4")


def test_a_dry_run_gives_the_size_and_a_build_holds_few_frames():
    path = write_video("a.mp4", [np.tile(panning(1)[0], (4, 4, 1))] * 200)
    expected = srdata.prepare(path, dry_run=True, **CLIPS)
    assert "at most" in cli("prepare", "--images-dir", path, "--frames", 3, "--dry-run").output
    tracemalloc.start()
    built = srdata.prepare(path, jobs=1, **CLIPS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert built.pairs == expected.pairs and peak < built.size / 4
    assert built.size == pytest.approx(expected.size, 0.01)


@pytest.mark.parametrize("ending", [".mp4", ".mkv", ".mov"])
def test_an_enlarged_video_keeps_its_rate_sound_and_colours(ending):
    write_video("a.mp4", frames := panning(12), (6, "ITU601"), sound=True)
    srdata.upscale("a.mp4", f"large{ending}", **BICUBIC)
    with av.open("a.mp4") as old, av.open(f"large{ending}") as new:
        assert new.streams.video[0].guessed_rate == 24
        before, after = ([bytes(p) for p in each.demux(audio=0) if p.size] for each in (old, new))
        assert before == after != []
    error = frames_of(f"large{ending}") - [srdata.imresize(frame, 2) for frame in frames]
    assert np.abs(error.mean(axis=(0, 1, 2))).max() < 0.7 and np.abs(error).mean() < 2.5


def test_a_folder_gets_the_frames_and_a_wrong_output_is_refused():
    write_video("a.mp4", frames := panning(11), sound=True)
    outputs = srdata.upscale("a.mp4", "out", **BICUBIC).outputs
    assert outputs == sorted(outputs) and Path(outputs[10]).name == "a_00000010.png"
    assert (
        np.abs(np.asarray(Image.open(outputs[10]), float) - srdata.imresize(frames[10], 2)).mean()
        < 1
    )
    for source, output, message in (
        ("a.mp4", "a.png", r"11 frames.*Write \.mp4"),
        (outputs[0], "b.mp4", "no video header"),
        ("a.mp4", "b.webm", r"cannot hold this sound.*\.mkv"),
    ):
        with pytest.raises(SRDataError, match=message):
            srdata.upscale(source, output, **BICUBIC)
        assert not Path(output).exists()


@pytest.mark.parametrize("showings", [1, 2, 3])
def test_fast_motion_is_no_cut_when_each_picture_is_shown_several_times(showings):
    wave = 128 + 60 * np.sin(np.arange(64) / 8 + 0.4 * np.arange(6)[:, None])
    frames = np.broadcast_to(wave[:, None, :, None], (6, 48, 64, 3)).repeat(showings, axis=0)
    assert 10 < np.abs(wave[1] - wave[0]).mean() < 20
    built = srdata.prepare(write_video("a.mp4", frames), **CLIPS)
    assert built.clips == 1 and not built.too_short
