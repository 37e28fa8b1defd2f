"""The manual's pages, and running the examples in them."""

import re
import shlex
from pathlib import Path

import numpy as np
from helpers import ROOT, SAMPLES, cli, panning, photo, write_clip, write_images
from PIL import Image

import srdata

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def put_the_folders_that_examples_name():
    write_images("photos", [(70, 91), (101, 64)])
    write_clip("clips/pan", panning(9, 0, 96, 96))
    for folder, pixels in (
        ("Set5", np.asarray(Image.open(SAMPLES / "train/camera.png"))[100:190, 200:290]),
        ("DIV2K_HR", photo(150, 150)),
        ("DIV2K_LR", srdata.imresize(photo(150, 150), 1 / 3)),
    ):
        Path(folder).mkdir()
        Image.fromarray(pixels).save(f"{folder}/0001.png")


def run(line):
    """Return what a command of the manual prints."""
    program, *arguments = shlex.split(line.replace("python scripts/run.py", "srdata"), True)
    result = cli(*arguments)
    assert (program, result.exit_code) == ("srdata", 0), result.output
    return result.output


def follow(page):
    """Run a page's examples. Return each output that it shows, with what was really printed."""
    names, outputs, printed = {}, [], None
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        elif language == "yaml":
            Path("chain.yaml").write_text(text, encoding="utf-8")
            srdata.Degradation.load("chain.yaml")
        elif language == "text" and printed is not None:
            outputs.append((text.splitlines(), printed.splitlines()))
        printed = "".join(map(run, filter(None, text.splitlines()))) if language == "sh" else None
    return outputs
