import shutil
from pathlib import Path

import pytest
import torch
from helpers import cli, photo, put_image, same
from torch.utils.data import Subset

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning


@pytest.fixture(scope="module")
def pairs(images):
    options = {"preset": "espcn", "patch_size": 8, "stride": 4, "aug_factors": [1, 0.8]}
    return srdata.prepare(images, images.parent / "held.h5", **options).path


def weights(result):
    return torch.load(result.last, weights_only=True)["state_dict"].values()


def test_a_holdout_run_equals_one_on_two_folders(images, pairs):
    held = H5PatchDataset(pairs).split(0.75)[1].locate(0).source
    options = {"preset": "espcn", "patch_size": 8, "stride": 4, "aug_factors": [1, 0.8]}
    srdata.prepare(images, "rest.h5", exclude=held, **options)
    for seed in (0, 1):
        flags = {"steps": 12, "seed": seed, "force": True}
        ours = srdata.train(pairs, holdout=0.25, **flags)
        by_hand = srdata.train("rest.h5", eval_file=images / held, **flags)
        assert same(weights(ours), weights(by_hand))
        assert [row.psnr for row in ours.log] == [row.psnr for row in by_hand.log]
        assert ours.log[-1].images == 1


def test_the_halves_from_split_give_the_same_run_and_score(pairs):
    first, rest = H5PatchDataset(pairs, with_index=True).split(0.75)
    ours = srdata.train(first, eval_file=rest, steps=5)
    assert Path(ours.last) == Path("runs/held_espcn/last.pt")
    assert same(weights(ours), weights(srdata.train(pairs, holdout=0.25, steps=5, output_dir="b")))
    assert srdata.evaluate(rest, weights=ours.last)[1].psnr == pytest.approx(ours.log[-1].psnr)


def test_a_live_chain_is_held_out_through_a_window_and_resumes_exactly(images):
    srdata.prepare(images, "a.h5", preset="realesrgan", scale=2, patch_size=12, stride=12)
    options = {"holdout": 0.25, "memory": "50kB", "batch_size": 4, "eval_every": 2}
    straight = srdata.train("a.h5", steps=4, output_dir="straight", **options)
    srdata.train("a.h5", steps=2, **options)
    resumed = srdata.train("a.h5", steps=4, resume=True, **options)
    assert [row.psnr for row in resumed.log] == [row.psnr for row in straight.log]
    assert len({row.bicubic_psnr for row in resumed.log}) == 1


def test_a_run_resumes_only_on_the_same_pairs(pairs):
    srdata.train(pairs, holdout=0.25, steps=1, output_dir="held")
    for holdout in (0.5, None):
        with pytest.raises(SRDataError, match=rf"holdout was 0\.25, and is now {holdout or 0}"):
            srdata.train(pairs, holdout=holdout, output_dir="held", resume=True)
    srdata.train(pairs, steps=1)
    whole = H5PatchDataset(pairs)
    for other in (whole.split(0.5)[0], H5PatchDataset(pairs, flips=True)):
        with pytest.raises(SRDataError, match="its data was"):
            srdata.train(other, resume=True)
    assert srdata.train(whole, steps=2, resume=True).log[-1].steps == 2


def test_a_checkpoint_from_before_holdout_resumes(pairs):
    last = srdata.train(pairs, steps=1).last
    saved = torch.load(last, weights_only=True)
    content_id = srdata.info(pairs).content_id
    saved["training"]["settings"] = {"data": content_id, "seed": 0, "learning_rate": 1e-3}
    torch.save(saved, last)
    assert srdata.train(pairs, steps=2, resume=True).log[-1].steps == 2


def test_mistakes_are_refused(images, pairs, eval_file):
    classic = srdata.prepare(images, layout="classic").path
    one = srdata.prepare(images / "img00.png").path
    for flags, words in (
        ([pairs, "--holdout", 0.1, "--eval-file", images], "--holdout or --eval-file alone"),
        ([pairs, "--holdout", 10], "--holdout must be a number from 0 to 1"),
        ([pairs, "--holdout", 0], "--holdout must lie between"),
        ([classic, "--holdout", 0.1], "no planes for --holdout"),
        ([one, "--holdout", 0.1], "one image only"),
    ):
        assert words in cli("train", *flags).stderr
    for given in (H5EvalDataset(eval_file), Subset(H5PatchDataset(pairs), [0])):
        with pytest.raises(SRDataError, match="an H5PatchDataset, or a half"):
            srdata.train(given)
    assert not Path("runs").exists()
    with pytest.raises(SRDataError, match="not a dict"):
        srdata.train(H5PatchDataset(pairs, lambda lr, hr: {"lr": lr, "hr": hr}))


def test_a_training_source_in_the_eval_set_draws_a_warning_under_any_name(images, pairs):
    put_image("test/img00.png", photo(50, 50, 9))  # Only its name is that of a training source.
    shutil.copy(images / "img01.png", "test/renamed.png")
    path = srdata.prepare("test", eval=True).path
    classic = srdata.export(pairs, "classic.h5").path
    for given, test in ((pairs, "test"), (classic, path), (pairs, H5EvalDataset(path))):
        with pytest.warns(SRDataWarning, match=r"uses 1 of the 2 images.*: renamed\.png\. "):
            srdata.train(given, eval_file=test, steps=1, force=True)


def test_a_source_that_gives_no_pair_draws_no_warning(images):
    shutil.copytree(images, "more")
    put_image("more/tiny.png", photo(24, 24))
    assert cli("prepare", "--images-dir", "more", "--scale", 3, "-o", "a.h5").exit_code == 0
    assert srdata.train("a.h5", eval_file="more/tiny.png", steps=1).best
