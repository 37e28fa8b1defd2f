"""The example script, and the installed package."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT


@pytest.mark.slow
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
