"""The layers, the docs' examples, and the installed package."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from arrays import put_arrays, textured
from helpers import ROOT, SAMPLES, cli, photo, write_images
from PIL import Image

import srdata

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::Warning:lightning")  # Its advice on workers and folders.
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
def test_the_examples_run(page, no_gpu):
    write_images("photos", [(70, 91), (101, 64)])
    for folder, pixels in (
        ("Set5", np.asarray(Image.open(SAMPLES / "train/camera.png"))[100:190, 200:290]),
        ("DIV2K_HR", photo(150, 150)),
        ("DIV2K_LR", srdata.imresize(photo(150, 150), 1 / 3)),
    ):
        Path(folder).mkdir()
        Image.fromarray(pixels).save(f"{folder}/0001.png")
    Path("sample_images").symlink_to(SAMPLES)
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        if language == "yaml":
            Path("chain.yaml").write_text(text)
            srdata.Degradation.load("chain.yaml")
        for line in filter(None, text.splitlines()) if language == "sh" else ():
            program, *arguments = shlex.split(re.sub(r"--minutes \S+", "--epochs 1", line), True)
            result = cli(*arguments)
            assert (program, result.exit_code) == ("srdata", 0), result.output


def test_links_in_the_docs_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w ]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "options",
    [
        {"with_aug": True, "label_border": 6},
        {"preset": "edsr", "patch_size": 5, "stride": 2, "aug_flip": True, "min_std": 20},
        {"preset": "vdsr", "scale": [2, 3], "dtype": "uint16", "aug_rotations": [270, 90]},
        {"preset": "espcn", "eval": True},
        {"preset": "espcn", "range": "auto", "color": "bands", "axes": "YXC", "min_std": 9},
        {"preset": "espcn", "range": "275:290", "bands": [2], "axes": "YXC", "eval": True},
    ],
)
def test_the_reader_in_the_format_page_reads_what_we_do(images, options):
    if "range" in options:
        scenes = [textured(150, 141, bands=5, number=number) for number in range(3)]
        scenes[0][70:75, 20] = scenes[2][3, 100] = np.nan
        images = put_arrays("scenes", *scenes)
    names = {}
    exec(blocks(ROOT / "docs/format.md")[0][1], names)
    path = srdata.prepare(images, **options).path
    dataset = (srdata.H5EvalDataset if "eval" in options else srdata.H5PatchDataset)(path)
    for theirs, ours in zip(names["read_pairs"](path), dataset, strict=True):
        for a, b in zip(theirs, ours, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-6)


def test_every_public_name_loads_and_every_option_has_help():
    assert all(getattr(srdata, name).__doc__ for name in srdata.__all__)
    group = srdata.cli.main
    for name in group.list_commands(None):
        assert cli(name, "--help").exit_code == 0
        options = [p for p in group.get_command(None, name).params if p.param_type_name == "option"]
        assert all(option.help for option in options)
    assert "\nAugmentation:\n" in cli("prepare", "--help").stdout


def test_the_example_script_beats_bicubic():
    line = [sys.executable, ROOT / "scripts/train_srcnn.py", "--epochs", "1"]
    ours, bicubic = re.findall(r"([\d.]+) dB", subprocess.check_output(line, text=True))
    assert float(ours) > float(bicubic) + 0.2


def test_the_wheel_holds_the_samples_and_runs_outside_the_checkout():
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()],
        cwd=ROOT,
        check=True,
    )
    (wheel,) = Path().glob("*.whl")
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, "."], check=True)
    assert Path("srdata/py.typed").exists()
    assert Path("srdata/degradations/chains/realesrgan.yaml").exists()
    assert Path("srdata/sample_images/CREDITS.md").exists()
    code = "import srdata; print(srdata.__file__, srdata.prepare(scale=3).pairs)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [str(Path("srdata/__init__.py").resolve()), "6007"]
