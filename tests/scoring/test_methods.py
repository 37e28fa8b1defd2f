import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, photo, put_image
from PIL import Image

import srdata
from srdata import SRDataError
from srdata.models import ESPCN
from srdata.models.networks import start_as_bicubic
from srdata.scoring.tables import Evaluation, ImageScore, Row

CODE = """
import torch

class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, x):
        return x * self.gain

def error(output, truth):
    return (output - truth).abs().mean()

error.higher_is_better = False

class Width(torch.nn.Module):
    def forward(self, output, truth):
        return output.shape[3] + output.shape[1] / 10
"""


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    put_image("set/a.png", photo(48, 60))
    put_image("set/b.png", photo(60, 48, 1))
    for name, step in (("good", 2), ("bad", 32)):
        put_image(f"{name}/out/a.png", photo(48, 60) // step * step)
        put_image(f"{name}/out/b.png", photo(60, 48, 1) // step * step)
    for path, network in (
        ("x2/last.pt", ESPCN(2)),
        ("x3/last.pt", ESPCN(3)),
        ("e/last.pt", ESPCN(2)),
    ):
        start_as_bicubic(network)
        Path(path).parent.mkdir()
        torch.save(network.state_dict(), path)
    Path("mine.py").write_text(CODE)
    for name, gain in (("dim", 0.9), ("dimmer", 0.8)):
        torch.save({"gain": torch.tensor(gain)}, f"{name}.pt")


def rows(*flags):
    result = cli("evaluate", "set", *flags, "--protocol=srcnn", "--json")
    assert result.exit_code == 0, result.output
    return [(row["method"], row["scale"], row["psnr"]) for row in json.loads(result.stdout)]


def alone(*flags):
    return rows(*flags, "--scale", 2)[1][2]


def test_methods_keep_the_order_in_which_they_are_typed_and_so_do_their_names():
    mine = ["--model", "mine.py:Gain"]
    each = [
        ["--results-dir", "good/out"],
        ["--weights", "x2/last.pt"],
        [*mine, "--weights", "dim.pt"],
        ["--weights", "dimmer.pt"],
        ["--results-dir", "bad/out"],
        mine,
    ]
    flags = [flag for method in each for flag in method]
    expected = [alone(*(mine * (place == 3)), *method) for place, method in enumerate(each)]
    labels = ["good/out", "last", "dim", "dimmer", "bad/out", "mine.py:Gain"]
    assert rows(*flags)[1:] == list(zip(labels, [2] * 6, expected, strict=True))
    named = rows(*flags, *(f"--name={letter}" for letter in "ABCDEF"))
    assert [(name, psnr) for name, _, psnr in named[1:]] == list(
        zip("ABCDEF", expected, strict=True)
    )
    assert alone("--weights", "dim.pt", *mine) == expected[2]


def test_a_lone_model_and_lone_weights_keep_their_names():
    flags = ["--weights", "dim.pt", "--name", "A", "--results-dir", "good/out", "--name", "B"]
    _, mine, theirs = rows(*flags, "--model", "mine.py:Gain", "--scale", 2)
    assert mine == ("A", 2, alone("--model", "mine.py:Gain", "--weights", "dim.pt"))
    assert theirs == ("B", 2, alone("--results-dir", "good/out"))
    _, ours, other = rows(
        "--weights", "x2/last.pt", "--name", "A", "--model", "mine.py:Gain", "--name", "B"
    )
    assert (ours[2], other[2]) == (
        alone("--weights", "x2/last.pt"),
        alone("--model", "mine.py:Gain"),
    )


def test_a_folder_serves_only_the_scale_in_its_name():
    shutil.copytree("good/out", "theirs_x3")
    result = srdata.evaluate("set", scale=[2, 3], weights="x2/last.pt", results_dir="theirs_x3")
    assert [(row.method, row.scale) for row in result[1::2]] == [("last", 2), ("theirs_x3", 3)]
    assert result.notes[-2] == "theirs_x3 has no results for set at x2."
    for options in ({"weights": "x2/last.pt"}, {"scale": [2, 3]}):
        with pytest.raises(SRDataError, match="results for another scale than x2"):
            srdata.evaluate("set", results_dir="theirs_x3", **options)


def test_results_of_another_set_draw_a_warning():
    put_image("good/out/a.png", photo(48, 60, 5))
    with pytest.warns(srdata.SRDataWarning, match=r"do not show the images.*: a\.png\. Check"):
        srdata.evaluate("set", scale=2, results_dir="good/out")


def test_sets_of_one_name_are_saved_and_found_apart():
    sets = [shutil.copytree("set", "A/HR"), shutil.copytree("bad/out", "B/HR")]
    first = srdata.evaluate(sets, weights="x2/last.pt", save_dir="kept")
    again = srdata.evaluate(sets, scale=2, results_dir="kept/last")
    assert [row.psnr for row in again] == [row.psnr for row in first]


def test_a_metric_is_not_given_y_for_rgb():
    srdata.prepare("set", "y.h5", scale=2, eval=True)
    with pytest.raises(SRDataError, match="--metric needs RGB"):
        srdata.evaluate("y.h5", metric="mine.py:error")


def test_upscale_drops_no_network_in_silence():
    result = cli(
        "upscale", "set", "-o", "out", "--weights", "x2/last.pt", "--weights", "x3/last.pt"
    )
    assert (result.exit_code, "runs one network" in result.output) == (2, True)


def test_default_labels_are_distinct():
    shutil.copytree("good/out", "bicubic")
    result = srdata.evaluate(
        "set", weights=["x2/last.pt", "e/last.pt", "e/last.pt"], results_dir=["bicubic"]
    )
    assert [row.method for row in result] == [
        "bicubic",
        "x2/last",
        "e/last",
        "e/last (2)",
        "bicubic (2)",
    ]


def test_a_method_may_have_a_checkpoint_for_each_scale():
    expected = [
        row for scale in (2, 3) for row in rows("--weights", f"x{scale}/last.pt", "--name", "F")
    ]
    assert rows("--weights", "x{scale}/last.pt", "--scale", 2, 3, "--name", "F") == expected
    assert (
        rows(*["--weights", "x2/last.pt", "--name", "F", "--weights", "x3/last.pt", "--name", "F"])
        == expected
    )
    by_dict = srdata.evaluate("set", weights={2: "x2/last.pt", 3: "x3/last.pt"}, name="F")
    assert [(row.method, row.scale, row.psnr) for row in by_dict] == expected
    apart = rows("--weights", "x2/last.pt", "--weights", "x3/last.pt")
    assert [row[:2] for row in apart] == [
        ("bicubic", 2),
        ("x2/last", 2),
        ("bicubic", 3),
        ("x3/last", 3),
    ]


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--weights x2/last.pt --weights e/last.pt --name A", "1 name for 2 methods"),
        (
            "--weights x2/last.pt --weights e/last.pt --name A --name A",
            "2 methods are named A at x2",
        ),
        ("--weights x2/last.pt --name bicubic", "no baseline's name"),
        ("--weights x{scale}/last.pt", "give the scales"),
        ("--weights x2/last.pt --weights x3/last.pt --scale 2", "x3/last.pt"),
        ("--scale 2 --self-ensemble", "no network to run with self-ensemble"),
        ("--scale 2 --save-dir kept", "keeps a network's outputs"),
        ("--weights x2/last.pt --save-dir set/kept", "lies in set"),
        ("--scale 2 --pivot --per-image", "no room for each image"),
        ("--scale 2 --metric mine.py:absent", "absent"),
        ("--scale 2 --metric torch:sub", "not one number"),
        ("--scale 2 --metric torch:sqrt", "fails on a.png"),
    ],
)
def test_what_would_drop_or_mislabel_a_method_is_refused(flags, message):
    result = cli("evaluate", "set", *flags.split())
    assert result.exit_code != 0
    assert message in " ".join(result.output.split())


def test_a_network_that_fails_names_the_image():
    def fussy(lr):
        assert lr.shape[2] != 60
        return lr

    with pytest.raises(SRDataError, match=r"b\.png of set: fussy fails"):
        srdata.evaluate("set", fussy, scale=2)


def test_how_networks_ran_is_in_the_footer():
    plain, both = (
        srdata.evaluate("set", lambda lr: lr.roll(1, 3), scale=2, self_ensemble=on)
        for on in (False, True)
    )
    assert both.protocol == plain.protocol + " Networks ran with self-ensemble."
    assert both[1].psnr != plain[1].psnr


@pytest.mark.parametrize("protocol", ["srcnn", "basicsr"])
def test_saved_outputs_score_the_same_again_and_replace_only_their_like(protocol):
    options = {"scale": [2, 3], "protocol": protocol}
    for _ in range(2):
        first = srdata.evaluate(
            "set", weights="x{scale}/last.pt", name="A/B", save_dir="kept", **options
        )
    assert sorted(p.name for p in Path("kept/A_B/set").iterdir()) == [
        "a_x2.png",
        "a_x3.png",
        "b_x2.png",
        "b_x3.png",
    ]
    again = srdata.evaluate("set", results_dir="kept/A_B", **options)
    assert [row.psnr for row in again] == [row.psnr for row in first]
    put_image("kept/A_B/set/b_x2.png", photo(9, 9))
    with pytest.raises(SRDataError, match="may not be an earlier output"):
        srdata.evaluate("set", weights="x2/last.pt", name="A/B", save_dir="kept")
    assert np.asarray(Image.open("kept/A_B/set/b_x2.png")).shape == (9, 9, 3)


def test_a_metric_gets_rgb_and_adds_a_column():
    flags = ["evaluate", "set", "--scale", 2, "--results-dir", "bad/out", "--weights", "x2/last.pt"]
    flags += ["--metric", "mine:error", "--metric", "mine.py:Width"]
    plain, theirs, network = csv.DictReader(cli(*flags, "--format", "csv").stdout.splitlines())
    errors = [(photo(*size)[2:-2, 2:-2] % 32).mean() / 255 for size in ((48, 60, 0), (60, 48, 1))]
    assert float(theirs["error"]) == pytest.approx(np.mean(errors), abs=1e-5)
    assert float(network["error"]) == pytest.approx(float(plain["error"]), rel=0.15)
    assert {float(row["Width"]) for row in (plain, theirs, network)} == {50.3}
    header, *_, legend = cli(*flags, "--pivot").stdout.splitlines()
    assert header.split() == ["Method", "Scale", "set", "set", "error", "set", "Width"]
    assert legend.endswith("higher_is_better: Width.")


def evaluation(method="mine"):
    def row(dataset, scale, name, psnr, ssim, error):
        image = ImageScore("a", psnr, ssim, {"err": error})
        return Row(dataset, scale, name, psnr, ssim, [image], {"err": error})

    scores = [
        row("Set5", 2, "bicubic", 30, 0.8, 0.5),
        row("Set5", 2, method, 32.001, 0.95, 0.3),
        row("Set5", 2, "other", 32.004, 0.9, 0.1),
        row("Set14", 2, "bicubic", 28, 0.7, 0.6),
        row("Set5", 3, "bicubic", 27, 0.6, 0.7),
        row("Set5", 3, method, np.inf, 1, 0.001),
    ]
    return Evaluation(scores, "The protocol.", [], {"err": False})


def test_the_pivot_marks_the_best_two_of_each_set_and_scale():
    assert evaluation().to_markdown(pivot=True).splitlines()[:7] == [
        "| Method | Scale | Set5 | Set5 err | Set14 | Set14 err |",
        "| --- | --- | --- | --- | --- | --- |",
        "| bicubic | x2 | <u>30.00</u> / 0.8000 | 0.5000 | 28.00 / 0.7000 | 0.6000 |",
        "| mine | x2 | **32.00** / **0.9500** | <u>0.3000</u> | - | - |",
        "| other | x2 | **32.00** / <u>0.9000</u> | **0.1000** | - | - |",
        "| bicubic | x3 | <u>27.00</u> / <u>0.6000</u> | <u>0.7000</u> | - | - |",
        "| mine | x3 | **inf** / **1.0000** | **1.0000e-03** | - | - |",
    ]
    assert r"other & x2 & \textbf{32.00} / \underline{0.9000} &" in evaluation().to_latex(
        pivot=True
    )
    assert "**32.00** / _0.9000_" in evaluation().to_text(pivot=True)
    last = list(csv.DictReader(evaluation("=1+1").to_csv(pivot=True).splitlines()))[-1]
    assert (last["method"], last["Set5 ssim"], last["Set14 psnr"]) == ("'=1+1", "1.000000", "")


def test_a_notebook_shows_the_table_with_names_as_text():
    result = evaluation("<b>$x$")
    assert "<td>&lt;b&gt;<span>$</span>x<span>$</span></td>" in result._repr_html_()
    assert max(len(repr(result)), len(repr(result[0]))) < 120
    assert str(result) == result.to_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("pivot", [False, True])
def test_the_latex_compiles_with_no_package(pivot):
    table = evaluation(r"[a]_b & 5% #1 $ {x} ~^\ *|<é> λΩ").to_latex(pivot=pivot)
    text = rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}"
    Path("table.tex").write_text(text, "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "table.tex"], capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout
