"""Names that hold control characters, or bytes that are not UTF-8, stay text."""

import os
import re
import shutil
from pathlib import Path

import pytest
from helpers import cli, photo, put_image
from systems import NEEDS_ANY_NAME

pytestmark = NEEDS_ANY_NAME

FORGED = "a\nLeaks: none\x1b[2J\r\x9b\u202e"
SHOWN = r"a\nLeaks: none\x1b[2J\r\x9b\u202e"


def test_no_command_passes_a_control_character_to_the_terminal():
    put_image(f"in/{FORGED}.png", photo(60, 60))
    put_image(f"in/{FORGED}small.png", photo(20, 20))
    shutil.copy(f"in/{FORGED}.png", f"in/{FORGED}copy.png")
    shutil.copytree("in", "sound")
    Path(f"in/{FORGED}empty.png").touch()
    output = f"{FORGED}.h5"
    for line in (
        ["prepare", "--images-dir", "in"],
        ["prepare", "--images-dir", "in", "--skip-bad", "-o", output],
        ["info", output],
        ["verify", output],
        ["preview", output, "-o", f"{FORGED}.png"],
        ["export", output, "-o", f"{FORGED}classic.h5"],
        ["audit", "in", "--against", "sound"],
        ["evaluate", "sound", "--scale", 2, "--per-image"],
        ["evaluate", "sound", "--scale", 2, "--per-image", "--format", "csv"],
    ):
        printed = cli(*line).output
        assert SHOWN in printed, line
        assert not re.search("[\x1b\r\x9b\u202e]|\nLeaks: none", printed), line
    assert not re.search("[\x1b\r]|\nLeaks", cli("info", FORGED).output)


@pytest.mark.parametrize(
    ("style", "shown"), [("latex", r"caf\textbackslash{}udce9"), ("markdown", r"caf\\udce9")]
)
def test_a_name_that_is_not_utf_8_is_escaped_for_its_table(style, shown):
    name = os.fsdecode(b"caf\xe9")
    put_image(f"{name}/a.png", photo(40, 40))
    assert shown in cli("evaluate", name, "--scale", 2, "--format", style).stdout
