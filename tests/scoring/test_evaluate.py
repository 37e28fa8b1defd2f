import csv
import json
import os
import re
import shutil
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from classic_networks import classic_weights
from helpers import cli, photo, put_image, slow_luma, slow_resize
from PIL import Image
from systems import NEEDS_ANY_NAME

import srdata
from srdata import SRDataError, SRDataWarning, evaluate, imresize, models
from srdata.models.networks import start_as_bicubic

BICUBIC = {
    "Set5": {2: (33.66, 0.9299), 3: (30.39, 0.8682), 4: (28.42, 0.8104)},
    "Set14": {2: (30.23, 0.8687), 3: (27.54, 0.7736), 4: (26.00, 0.7019)},
}


def bicubic_network(batch):
    return imresize(batch[0].permute(1, 2, 0).numpy(), 3).transpose(2, 0, 1)[None]


@pytest.mark.slow
@pytest.mark.parametrize("name", BICUBIC)
@pytest.mark.parametrize("form", ["folder", "vdsr", "fsrcnn", "edsr"])
def test_bicubic_gives_the_published_rows(reference, name, form):
    sets = [reference / name]
    if form != "folder":
        scales = [[2, 3, 4]] if form == "vdsr" else [2, 3, 4]
        sets = [
            srdata.prepare(
                sets[0],
                preset=form,
                scale=s,
                eval=True,
                layout="classic" if form == "edsr" else None,
            ).path
            for s in scales
        ]
    rows = evaluate(sets, scale=[2, 3, 4])
    assert [(row.scale, row.method) for row in rows] == [(s, "bicubic") for s in (2, 3, 4)]
    for row in rows:
        assert row.psnr == pytest.approx(BICUBIC[name][row.scale][0], abs=0.01)
        assert row.ssim == pytest.approx(BICUBIC[name][row.scale][1], abs=0.0002)


def test_a_classic_file_scores_half_a_decibel_more_and_warns(reference):
    with pytest.warns(SRDataWarning):
        srdata.prepare(reference / "Set5", "a.h5", compat=True, eval=True)
    whole_image = np.mean([srdata.psnr(lr, hr) for lr, hr in srdata.H5EvalDataset("a.h5")])
    assert whole_image == pytest.approx(30.92, abs=0.005)
    for path in ("a.h5", reference / "classic/srcnn_x3_eval.h5"):
        with pytest.warns(SRDataWarning, match="not comparable"):
            evaluate(path, scale=3)


@pytest.mark.parametrize("shave", [None, 0, 7])
def test_the_score_is_on_rounded_y_less_a_border(images, shave):
    hr = slow_luma(photo(69, 90))
    error = np.floor(slow_resize(slow_resize(hr, 1 / 3), 3) + 0.5) - hr
    cut = 3 if shave is None else shave
    expected = 10 * np.log10(255**2 / np.mean(error[cut : 69 - cut, cut : 90 - cut] ** 2))
    (row,) = evaluate(images, scale=3, shave=shave)
    assert row.per_image[0].psnr == pytest.approx(expected, abs=0.002)
    assert row.psnr == pytest.approx(np.mean([each.psnr for each in row.per_image]))


@pytest.mark.parametrize("preset", [None, "srcnn", "espcn", "edsr"])
def test_any_callable_gets_the_input_that_it_takes(images, preset):
    source = srdata.prepare(images, preset=preset, eval=True).path if preset else images
    expected = evaluate(images, scale=3)[0].psnr
    for model in (lambda batch: batch, bicubic_network):
        plain, ours = evaluate(source, model, scale=3)
        assert [plain.psnr, ours.psnr] == pytest.approx([expected] * 2, abs=0.02)
    assert evaluate(source, lambda batch: batch * 0.5, scale=3)[1].psnr < 15


def test_rgb_models_and_rgb_scores(images, eval_file):
    rgb = torch.nn.Conv2d(3, 3, 1, bias=False)
    torch.nn.init.dirac_(rgb.weight)
    for color in ("y", "rgb"):
        for model in (rgb, bicubic_network):
            plain, ours = evaluate(images, model, scale=3, color=color)
            assert ours.psnr == pytest.approx(plain.psnr, abs=0.05)
    assert rgb.training
    hr = photo(69, 90)
    expected = srdata.psnr(imresize(imresize(hr, 1 / 3), 3), hr, shave=3)
    assert evaluate(images, scale=3, color="rgb")[0].per_image[0].psnr == pytest.approx(expected)
    with pytest.raises(SRDataError, match="stored as Y alone"):
        evaluate(eval_file, color="rgb")


def test_a_model_of_the_wrong_size_or_a_wrong_file_is_named(images, patch_file, eval_file):
    with pytest.raises(SRDataError, match=r"into \(1, 144, 144\)"):
        evaluate(images, bicubic_network, scale=2)
    with pytest.raises(SRDataError, match="NaN"):
        evaluate(images, lambda batch: batch * torch.nan, scale=2)
    with pytest.raises(SRDataError, match="training patches"):
        evaluate(patch_file)
    with pytest.raises(SRDataError, match="built at scale 3, not 2"):
        evaluate(eval_file, scale=2)


def test_a_factory_is_imported_and_given_its_weights(images):
    Path("mynet.py").write_text("import torch\ndef make(scale): return torch.nn.Conv2d(1, 1, 1)")
    torch.save({"module.weight": torch.ones(1, 1, 1, 1), "module.bias": torch.zeros(1)}, "one.pth")
    flags = ["--scale", 2, "--model", "mynet:make", "--weights", "one.pth", "--json"]
    plain, ours = json.loads(cli("evaluate", images, *flags).stdout)
    assert (ours["method"], ours["psnr"]) == ("one", pytest.approx(plain["psnr"], abs=1e-3))
    assert (
        "Cannot build mynet:gone" in cli("evaluate", "--model", "mynet:gone", "--scale", 2).stderr
    )


@pytest.mark.parametrize("pattern", ["{}.png", "{}_x3_MyNet.bmp", "photos/x3/{}_SR.png"])
def test_another_tools_results_are_matched_by_name(images, pattern):
    for path in images.iterdir():
        with Image.open(path) as image:
            hr = np.asarray(image)[: image.height // 3 * 3, : image.width // 3 * 3]
        target = Path("tool", pattern.format(path.stem))
        target.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(slow_luma(hr).astype(np.uint8) + 2).save(target)
    Image.new("L", (9, 9)).save("tool/img00_x2_MyNet.bmp")
    _, theirs = evaluate(images, scale=3, results_dir="tool")
    assert (theirs.method, theirs.psnr) == ("tool", pytest.approx(20 * np.log10(255 / 2)))
    Image.new("L", (9, 9)).save(target)
    with pytest.raises(SRDataError, match="is 9x9"):
        evaluate(images, scale=3, results_dir="tool")
    os.remove(target)
    with pytest.raises(SRDataError, match=f"{path.name}: none"):
        evaluate(images, scale=3, results_dir="tool")


@pytest.mark.parametrize(
    ("name", "markdown", "latex"),
    [
        ("=b_&%{c}", r"=b\_\&%{c}", r"=b\_\&\%\{c\}"),
        pytest.param("=a|b", r"=a\|b", r"=a\textbar{}b", marks=NEEDS_ANY_NAME),
    ],
)
def test_names_stay_text_in_every_format(images, name, markdown, latex):
    shutil.copytree(images, name)

    def table(*flags):
        return cli("evaluate", name, "--scale", 2, 3, *flags).stdout

    assert table().split()[:6] == ["Dataset", "Method", "x2", "x3", name, "bicubic"]
    assert f"| {markdown} | bicubic |" in table("--format", "markdown")
    assert f"{latex} & bicubic &" in table("--format", "latex")
    rows = list(csv.DictReader(table("--format", "csv", "--per-image").splitlines()))
    assert [(row["dataset"], row["image"]) for row in rows[3:5]] == [
        (f"'{name}", "img03.png"),
        (f"'{name}", "(mean)"),
    ]
    for style in ("text", "markdown", "latex", "csv"):
        assert "rounded to 8 bits" in table("--format", style).splitlines()[-1]
    assert len(json.loads(table("--json", "--per-image"))[1]["per_image"]) == 4


def test_images_saved_beside_a_result_are_not_taken_for_it():
    os.mkdir("set"), os.mkdir("tool")
    for stem in ("bird_GT", "box2"):
        Image.new("L", (36, 36), 100).save(f"set/{stem}.png")
        for suffix, level in (("_bicubic_x3", 90), ("_HR", 100), ("_srcnn_x3", 101), ("_x2", 50)):
            Image.new("L", (36, 36), level).save(f"tool/{stem}{suffix}.png")
    assert evaluate("set", scale=3, results_dir="tool")[1].psnr == pytest.approx(48.13, abs=0.01)
    shutil.copy("tool/box2_x2.png", "tool/box2_other_x3.png")
    with pytest.raises(SRDataError, match=r"box2_other_x3\.png, box2_srcnn_x3\.png"):
        evaluate("set", scale=3, results_dir="tool")
    with pytest.raises(SRDataError, match="scored more than once"):
        evaluate("set", scale=[2, 3], results_dir="set")


def test_a_set_may_follow_the_scales(images):
    shutil.copytree(images, "291")
    rows = json.loads(cli("evaluate", "--json", "--scale=2,3", 4, "291").stdout)
    assert [(row["dataset"], row["scale"]) for row in rows] == [("291", s) for s in (2, 3, 4)]


@pytest.mark.parametrize("module", ["nested_net", "01-net"])
def test_a_factory_may_be_nested_and_in_any_file_that_imports(images, module):
    Path(f"{module}.py").write_text("import torch\nclass Nets:\n    same = torch.nn.Identity")
    plain, ours = evaluate(images, f"{module}:Nets.same", scale=2)
    assert ours.psnr == pytest.approx(plain.psnr, abs=1e-3)


class Fusing(torch.nn.Module):
    """Two branches in training. ``train(False)`` folds them into the one that is then used."""

    def __init__(self):
        super().__init__()
        self.frozen = torch.nn.Dropout().eval()
        self.branches, self.fused, self.calls = [0.25, 0.75], 0, []

    def train(self, mode=True):
        self.fused = 0 if mode else sum(self.branches)
        self.calls.append(mode)
        return super().train(mode)

    def forward(self, batch):
        return self.frozen(batch) * (sum(self.branches) if self.training else self.fused)


def test_scoring_calls_eval_and_restores_each_mode(images):
    model = Fusing()
    plain, ours = evaluate(images, model, scale=3)
    assert ours.psnr == pytest.approx(plain.psnr, abs=1e-3)
    assert (model.training, model.calls[-1], model.frozen.training) == (True, True, False)
    model.eval().calls.clear()
    evaluate(images, model, scale=3)
    assert (model.training, any(model.calls)) == (False, False)


def test_a_module_that_cannot_change_mode_is_scored(images):
    free = dict.fromkeys((2, 3), torch.export.Dim.AUTO)
    example = (torch.rand(1, 1, 48, 48),)
    model = torch.export.export(torch.nn.ReLU(), example, dynamic_shapes=(free,)).module()
    plain, ours = evaluate(images, model, scale=3)
    assert ours.psnr == pytest.approx(plain.psnr, abs=1e-3)


def test_every_format_says_how_many_images_a_score_covers(images):
    def table(*flags):
        return cli("evaluate", images, images / "img00.png", "--scale", 2, 3, *flags).stdout

    for style in ("text", "markdown", "latex"):
        assert "Scored photos: 4 images. img00: 1 image." in table("--format", style)
    rows = csv.DictReader(table("--format", "csv").splitlines())
    assert [int(row["images"]) for row in rows] == [4, 4, 1, 1]
    assert [row["images"] for row in json.loads(table("--json"))] == [4, 4, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("preset", ["srcnn", "fsrcnn", "edsr"])
def test_matlabs_own_lr_files_score_as_bicubic_with_no_warning(reference, scale, preset):
    folder = reference / f"matlab/x{scale}"
    built = srdata.prepare(
        folder / "HR", lr_dir=folder / "LR", scale=scale, preset=preset, eval=True
    )
    assert evaluate(built.path)[0].psnr == pytest.approx(BICUBIC["Set5"][scale][0], abs=0.03)


@pytest.mark.parametrize("kernel", ["BICUBIC", "BILINEAR", "LANCZOS", "BOX"])
def test_given_lr_draws_a_warning_unless_it_is_bicubic(kernel):
    hr = photo(120, 160)
    put_image("hr/a.png", hr)
    put_image(
        "lr/a.png", np.asarray(Image.fromarray(hr).resize((40, 30), Image.Resampling[kernel]))
    )
    path = srdata.prepare("hr", lr_dir="lr", scale=4, eval=True).path
    with nullcontext() if kernel == "BICUBIC" else pytest.warns(SRDataWarning, match="not exact"):
        evaluate(path)


@pytest.mark.slow
@pytest.mark.parametrize(("color", "most"), [("y", 20), ("rgb", 28)])
def test_scoring_takes_few_bytes_for_each_pixel(color, most):
    put_image("set/a.bmp", np.tile(photo(400, 500), (4, 4, 1)))
    tracemalloc.start()
    try:
        evaluate("set", scale=2, color=color)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < most * 1600 * 2000


@pytest.mark.parametrize("arch", ["srcnn-915", "espcn"])
def test_a_large_image_is_run_in_pieces_with_the_same_score(arch, monkeypatch):
    torch.save(classic_weights(arch, 2)[0], "a.pth")
    network = models.load("a.pth", scale=2)
    put_image("set/a.png", photo(420, 430))
    whole = evaluate("set", network)[1]
    monkeypatch.setattr("srdata.inference.predict.LARGEST_WHOLE", 0)
    widths = []
    network.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[-1]))
    pieces = evaluate("set", network)[1]
    assert (pieces.psnr, pieces.ssim) == pytest.approx((whole.psnr, whole.ssim), abs=1e-5)
    assert max(widths) < 215


def test_advice_names_only_flags_that_evaluate_has(images, monkeypatch):
    def no_memory(*arguments, **options):
        raise MemoryError

    printed = cli("evaluate", images, "--scale", 2, "--max-pixels", 100).stderr
    monkeypatch.setattr(Image, "open", no_memory)
    printed += cli("evaluate", images, "--scale", 2).stderr
    assert "over the limit of 100" in printed and "out of memory" in printed
    assert all(
        flag in cli("evaluate", "--help").stdout for flag in re.findall(r"--[\w-]+", printed)
    )


def test_a_bare_espcn_says_what_is_assumed_and_arch_overrides_it(images):
    network = models.ESPCN(3, activation="relu")
    start_as_bicubic(network)
    torch.save(network.state_dict(), "a.pth")
    assumed, told = (
        cli("evaluate", images, "--weights", "a.pth", "--json", *flags)
        for flags in ([], ["--arch", "espcn-relu"])
    )
    assert "tanh is assumed" in assumed.stderr and "assumed" not in told.stderr
    wrong, right = (json.loads(result.stdout)[1]["psnr"] for result in (assumed, told))
    assert wrong < right == evaluate(images, network)[1].psnr
