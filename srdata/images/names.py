"""What the words in an image's path say about it."""

import os
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

#: Words for a picture as it was taken, and for one that was made from it.
HIGH = frozenset({"hr", "gt", "hq", "gtmod"})
TRUTH = HIGH | frozenset(
    {"truth", "groundtruth", "high", "highres", "hires"}
    | {"original", "originals", "orig", "target", "label", "sharp", "clean"}
)
LOW = frozenset({"lr", "lq", "lrbi", "lrbd", "lrdn", "lrbic", "lrblur", "lowres"})
MADE = LOW | frozenset(
    {"sr", "low", "bicubic", "bic", "bi", "bd", "bilinear", "nearest", "blur", "blurred", "noisy"}
    | {"input", "inputs", "output", "outputs", "out", "result", "results", "pred", "degraded"}
    | {"downsampled", "downscaled", "upscaled", "small", "thumb", "thumbs", "thumbnails"}
)
_ROLES = TRUTH | MADE

_SCALE = r"([2-9]|1[0-6])"
_REWRITES = (
    (re.compile(r"(?<![A-Za-z])(LR|HR|GT|LQ)(?=[a-z]{2})|(?<=[a-z])(?=[A-Z])"), r"\1 "),
    (re.compile(r"(?<=[a-z]{3})([hl]r)\Z|\A([hl]r)(?=[a-z]{3})"), r" \1\2 "),
    (re.compile(r"(?<=\d)H\Z"), " hr"),  # As in 001H and 001L.
    (re.compile(r"(?<=\d)L\Z"), " low"),
    (re.compile(r"(?i)(?<=[_\-.])lr([2348])\Z"), r"lr x\1"),
    (re.compile(rf"(?i)(?<![a-z])(?:srf|scale|sf)[_\- ]?x?{_SCALE}(?!\d)"), r" x\1 "),
    (re.compile(rf"(?i)(?<![a-z\d]){_SCALE}x(?![a-z\d])"), r" x\1 "),
)
_WORD = re.compile(r"x(?:[2-9]|1[0-6])(?!\d|[_\-]?y\d)|\d+|[^\W\d_]+?(?=x\d|[\W\d_]|\Z)")
_SCALE_WORDS = frozenset(f"x{scale}" for scale in range(2, 17))
_METHOD = re.compile(r".*(gan|cnn|sr)|net|swin|swinir|rcan|rdn|espcn|ours")


class Words(NamedTuple):
    """The words of a path's folders and of its stem, in lower case. A scale is spelt ``x4``."""

    folders: tuple[str, ...]
    stem: tuple[str, ...]

    @classmethod
    def of(cls, name: str) -> "Words":
        folders, _, file = name.rpartition("/")
        return cls(_split(folders), _split(split_name(file)[0]))

    @property
    def all(self) -> tuple[str, ...]:
        return self.folders + self.stem

    @property
    def role(self) -> str | None:
        """The last word that says what the picture is: ``baby_GT_bicubic`` is not the truth."""
        return next((word for word in reversed(self.all) if word in _ROLES), None)

    @property
    def scales(self) -> set[int]:
        return {int(word[1:]) for word in self.all if is_scale(word)}


def is_scale(word: str) -> bool:
    return word in _SCALE_WORDS


def is_tag(word: str) -> bool:
    return word in _ROLES or word in _SCALE_WORDS


def is_method(word: str) -> bool:
    """Whether ``word`` looks like a network's name. It may be an ordinary word, too."""
    return _METHOD.fullmatch(word) is not None


def untagged(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(word for word in words if not is_tag(word))


@lru_cache(maxsize=1024)  # Thousands of images share a folder, or a name.
def _split(text: str) -> tuple[str, ...]:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return tuple(_WORD.findall(unicodedata.normalize("NFC", text).casefold()))


def split_name(name: str) -> tuple[str, str]:
    """Return the stem and the suffix, of which ".nii.gz" is one."""
    return (name[:-7], name[-7:]) if name.lower().endswith(".nii.gz") else os.path.splitext(name)
