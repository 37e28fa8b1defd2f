import pytest
import torch
from helpers import SAMPLES, cli, same

import srdata
from srdata import SRDataError, SRDataWarning

STEPS = 26  # In an epoch of 403 pairs.


@pytest.fixture(scope="module")
def pairs(images):
    options = {"preset": "espcn", "patch_size": 6, "stride": 2}
    return srdata.prepare(images, images.parent / "stepped.h5", **options).path


def saved(result):
    return torch.load(result.last, weights_only=True)


def weights(result):
    return saved(result)["state_dict"].values()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "rows"),
    [
        ({"steps": 7}, [7]),
        ({"steps": 11 * STEPS, "eval_every": 1000}, [11 * STEPS]),
        ({"steps": 30, "epochs": 2}, [STEPS, 30]),
        ({"steps": 30, "epochs": 1}, [STEPS]),
        ({"steps": 30, "minutes": 1e-6, "eval_every": 4}, [4, 8, 10]),
        ({"epochs": 2, "eval_every": 20}, [20, 40, 2 * STEPS]),
    ],
)
def test_the_first_limit_stops_a_run_and_its_last_step_is_logged(pairs, limits, rows):
    result = srdata.train(pairs, **limits)
    assert [row.steps for row in result.log] == rows
    assert saved(result)["training"]["optimizer"]["state"][0]["step"] == rows[-1]


@pytest.mark.slow
def test_scoring_more_often_changes_neither_the_weights_nor_the_mean_loss(pairs):
    plain = srdata.train(pairs, epochs=2, output_dir="plain")
    test = SAMPLES / "train/camera.png"
    often = srdata.train(pairs, steps=2 * STEPS, eval_every=STEPS // 2, eval_file=test)
    assert same(weights(often), weights(plain))
    assert (often.log[2].loss + often.log[3].loss) / 2 == pytest.approx(plain.log[1].loss, rel=1e-5)
    assert [row.epoch for row in often.log] == [0.5, 1, 1.5, 2]
    assert len({row.psnr for row in often.log}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, "20kB"])
def test_a_run_stopped_at_any_step_resumes_exactly(pairs, memory):
    options = {"eval_every": 20, "memory": memory}
    straight = srdata.train(pairs, steps=60, output_dir="straight", **options)
    for steps in (7, 20, STEPS, 60):
        parts = srdata.train(pairs, steps=steps, resume=steps > 7, **options)
    assert same(weights(parts), weights(straight))
    assert [row.steps for row in parts.log] == [7, 20, STEPS, 40, 60]
    assert parts.log[-1].loss == straight.log[-1].loss


def test_resuming_at_the_last_step_logs_it_and_beyond_it_warns(pairs, monkeypatch):
    def interrupt(done, total):
        if done == 12:
            raise KeyboardInterrupt

    monkeypatch.setattr("srdata.training.train.SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        srdata.train(pairs, progress=interrupt)
    for _ in range(2):
        assert [row.steps for row in srdata.train(pairs, steps=10, resume=True).log] == [10]
    with pytest.warns(SRDataWarning, match="has had 10 steps already"):
        srdata.train(pairs, steps=5, resume=True)


def test_progress_counts_towards_the_next_row(pairs):
    calls = []
    srdata.train(pairs, steps=5, eval_every=3, progress=lambda *call: calls.append(call))
    assert calls == [(1, 3), (2, 3), (3, 3), (1, 2), (2, 2)]


def test_the_command_prints_steps_when_asked_in_steps(pairs):
    lines = cli("train", pairs, "--steps", 15, "--eval-every", 13).stdout.splitlines()
    assert lines[0].startswith("step 13  epoch 0.5  ")
    assert lines[1].startswith("step 15  ")


@pytest.mark.parametrize("option", ["steps", "eval_every"])
def test_a_count_below_one_is_refused(pairs, option):
    with pytest.raises(SRDataError, match=f"--{option.replace('_', '-')} must be a whole number"):
        srdata.train(pairs, **{option: 0})
