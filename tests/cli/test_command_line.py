import json
import os
import re
import struct
import subprocess
from contextlib import suppress

import pytest
from helpers import cli, command, python
from systems import NEEDS_PTY

from srdata import H5PatchDataset


def test_the_main_job_runs_on_the_samples_and_prints_a_line_that_loads_it():
    result = cli("prepare", "--scale", 3)
    assert result.exit_code == 0
    assert "bundled sample" in result.stderr
    names = {}
    exec(result.stdout.splitlines()[-1].strip(), names)
    assert names["dataset"].h5_file == "samples_srcnn_x3.h5"
    # Four images of 512 square, cropped to 510, and one of 600x400, cropped to 600x399.
    assert len(names["dataset"]) == 4 * 35 * 35 + 41 * 27
    assert os.listdir() == ["samples_srcnn_x3.h5"]


@pytest.mark.parametrize(
    "flags",
    [
        "--scale 1",
        "--scale 2 3 --compat",
        "--stride 0",
        "--patch-size -1",
        "--jobs 0",
        "--label-border 17",
        "--aug-factors 1,1.5",
        "--aug-rotations 45",
        "--blur 2:1",
        "--noise much",
        "--noise nan",
        "--jpeg 101",
        "--shard 2/2",
        "--shard 1",
        "--compat --preset edsr",
        "--compat --noise 1",
        "--compat --layout compact",
        "--white-level 0",
        "--max-pixels 0",
    ],
)
def test_bad_usage_exits_with_two_and_names_the_flag(flags):
    result = cli("prepare", *flags.split())
    assert result.exit_code == 2
    assert flags.split()[0] in result.stderr.split("Error:")[1]
    assert not os.listdir()


def test_info_reports_the_file(patch_file):
    facts = json.loads(cli("info", patch_file, "--json").stdout)
    assert facts["pairs"] == len(H5PatchDataset(patch_file))
    assert facts["lr_shape"] == facts["hr_shape"] == [1, 33, 33]
    assert facts["content_id"] in cli("info", patch_file).stdout


@NEEDS_PTY
def test_a_terminal_gets_a_progress_bar():
    import fcntl
    import pty
    import termios

    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run(command("prepare"), stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert b"1/5" in shown


def test_light_commands_never_import_torch():
    code = """
import sys
from srdata.cli import main
for line in ("--help", "prepare -o a.h5", "info a.h5", "verify a.h5", "evaluate --scale 2"):
    main(line.split(), standalone_mode=False)
print("loaded:", {"torch", "numba", "asyncio"} & set(sys.modules))
"""
    assert python(code).endswith("loaded: set()\n")


@pytest.mark.parametrize(
    ("line", "flag"), [("prepare photos", "--images-dir"), ("audit a --against b c", "--against")]
)
def test_a_stray_path_is_told_its_option(line, flag):
    result = cli(*line.split())
    assert (result.exit_code, f"Put {flag} before" in result.stderr) == (2, True)


def test_the_summary_says_the_recipe_and_what_it_replaced(images):
    def summary(*flags):
        return cli("prepare", "--images-dir", images, "-o", "a.h5", *flags).stdout

    for printed in (summary(), summary()):
        assert ("srcnn x3" in printed, "replace" in printed) == (True, False)
    assert "would replace" in summary("--scale", 2, "--dry-run")
    printed = summary("--scale", 2, "--preset", "espcn")
    assert "espcn x2" in printed
    assert re.search(r"replaced .*different recipe.*scales \[3\] against \[2\]", printed)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("prepare --scale 1000", "needs 1,000x1,000 pixels. Lower --scale, or"),
        ("prepare --scale 1000 --eval", "Lower --scale, or"),
        (
            "prepare --scale 1000 --preset espcn",
            "17,000x17,000 pixels. Lower --scale or --patch-size",
        ),
        ("prepare --patch-size 1000", "needs 1,002x1,002 pixels. Lower --patch-size, or"),
        ("evaluate --scale 1000", "Lower --scale"),
        ("evaluate --scale 200", "Lower --scale"),
    ],
)
def test_images_that_are_too_small_name_the_option_to_lower(line, advice):
    assert advice in cli(*line.split()).stderr
