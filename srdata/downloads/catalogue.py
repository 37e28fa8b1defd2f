"""The sets that have a name, and the size, hash and address of each of their files."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

FILE_LIST = Path(__file__).with_name("downloads.csv")


class File(NamedTuple):
    """One published file: an image, or a zip of them. ``size`` is in bytes."""

    name: str
    size: int
    sha256: str
    url: str


class About(NamedTuple):
    """What ``srdata download`` lists of a set."""

    images: int
    use: str
    citation: str
    terms: str


_NO_TERMS = "No licence from its authors is known."
_ACADEMIC = f"{_NO_TERMS} A third party's description of it says academic use only."
_BERKELEY = (
    "Martin, Fowlkes, Tal and Malik. A database of human segmented natural images and its "
    "application to evaluating segmentation algorithms and measuring ecological statistics. "
    "ICCV 2001.",
    "For non-commercial research and education: "
    "https://www.eecs.berkeley.edu/Research/Projects/CS/vision/bsds/",
)
_DIV2K = (
    "Agustsson and Timofte. NTIRE 2017 challenge on single image super-resolution: dataset and "
    "study. CVPR Workshops 2017.",
    "For academic research only; the copyright stays with each image's owner: "
    "https://data.vision.ee.ethz.ch/cvl/DIV2K/",
)

SETS = {
    "T91": About(
        91,
        "training",
        "Yang, Wright, Huang and Ma. Image super-resolution via sparse representation. "
        "IEEE Transactions on Image Processing, 2010.",
        _NO_TERMS,
    ),
    "BSD200": About(200, "training", *_BERKELEY),
    "DIV2K-train": About(800, "training", *_DIV2K),
    "DIV2K-valid": About(100, "validation", *_DIV2K),
    "Set5": About(
        5,
        "testing",
        "Bevilacqua, Roumy, Guillemot and Alberi-Morel. Low-complexity single-image "
        "super-resolution based on nonnegative neighbor embedding. BMVC 2012.",
        _ACADEMIC,
    ),
    "Set14": About(
        14,
        "testing",
        "Zeyde, Elad and Protter. On single image scale-up using sparse-representations. "
        "Curves and Surfaces 2010.",
        _ACADEMIC,
    ),
    "BSD100": About(100, "testing, already cropped to multiples of 3", *_BERKELEY),
    "Urban100": About(
        100,
        "testing, already cropped to multiples of 4",
        "Huang, Singh and Ahuja. Single image super-resolution from transformed self-exemplars. "
        "CVPR 2015.",
        "Photographs from Flickr under Creative Commons licences. No terms for the set as a whole "
        "are known from its authors.",
    ),
}


def known_name(typed: str) -> str | None:
    """Return the name of the set that ``typed`` spells, in any case."""
    return next((name for name in SETS if name.casefold() == typed.casefold()), None)


def files_of(name: str) -> list[File]:
    """Return the set's images, or the one zip that holds them."""
    return [
        File(row["file"], int(row["bytes"]), row["sha256"], row["url"])
        for row in _rows(FILE_LIST)
        if row["set"] == name
    ]


@cache
def _rows(path: Path) -> list[dict[str, str]]:
    with open(path, encoding="utf-8", newline="") as text:
        return list(csv.DictReader(text))
