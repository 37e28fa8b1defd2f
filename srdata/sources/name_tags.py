"""The words of an image's path, and the few that are tags, such as HR, bicubic and x4."""

import os
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from srdata.formats.source import Source, split_name

# Tags for a picture as it was taken.
HR_TAGS = frozenset({"hr", "gt", "hq", "gtmod"})
TRUTH_TAGS = HR_TAGS | frozenset(
    {"truth", "groundtruth", "high", "highres", "hires"}
    | {"original", "orig", "target", "label", "sharp", "clean", "mean"}
)
# Tags for a picture that was made from another.
LR_TAGS = frozenset({"lr", "lq", "lrbi", "lrbd", "lrdn", "lrbic", "lrblur", "lowres"})
DERIVED_TAGS = LR_TAGS | frozenset(
    {"sr", "low", "bicubic", "bic", "bi", "bd", "bilinear", "nearest", "blur", "blurred", "noisy"}
    | {"input", "output", "out", "result", "pred", "degraded"}
    | {"downsampled", "downscaled", "upscaled", "small", "thumb", "thumbnail"}
)
_ROLES = TRUTH_TAGS | DERIVED_TAGS

_SCALE = r"([2-9]|1[0-6])"
# Applied before a name is split into words: they part run-together tags, and respell scales as x4.
_REWRITES = (
    (re.compile(r"(?<![A-Za-z])(LR|HR|GT|LQ)(?=[a-z]{2})|(?<=[a-z])(?=[A-Z])"), r"\1 "),
    (re.compile(r"(?<=[a-z]{3})([hl]r)\Z|\A([hl]r)(?=[a-z]{3})"), r" \1\2 "),
    (re.compile(r"(?<=\d)H\Z"), " hr"),  # As in 001H and 001L.
    (re.compile(r"(?<=\d)L\Z"), " low"),
    (re.compile(r"(?i)(?<=[_\-.])lr([2348])\Z"), r"lr x\1"),
    (re.compile(rf"(?i)(?<![a-z])(?:srf|scale|sf)[_\- ]?x?{_SCALE}(?!\d)"), r" x\1 "),
    (re.compile(rf"(?i)(?<![a-z\d]){_SCALE}x(?![a-z\d])"), r" x\1 "),
)
# A hash, a scale, a number, or letters.
_WORD = re.compile(
    r"(?<![a-z\d])(?=\d*[a-f]+\d+[a-f])[\da-f]{8,}|x(?:[2-9]|1[0-6])(?!\d|[_\-]?y\d)"
    r"|\d+|[^\W\d_]+?(?=x\d|[\W\d_]|\Z)"
)
_SCALE_WORDS = frozenset(f"x{scale}" for scale in range(2, 17))
_METHOD = re.compile(r".*(gan|cnn|sr)|net|swin|swinir|rcan|rdn|espcn|ours")


class PathWords(NamedTuple):
    """The words of a path's folders and of its stem, in lower case.

    A scale is spelt ``x4``, a number has no leading zeros, and a tag is in the singular.
    """

    folders: tuple[str, ...]
    stem: tuple[str, ...]

    @classmethod
    def of(cls, name: str) -> "PathWords":
        folders, _, file = name.rpartition("/")
        return cls(_split(folders), _split(split_name(file)[0]))

    @property
    def all(self) -> tuple[str, ...]:
        return self.folders + self.stem

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(filter(is_tag, self.all))

    @property
    def role(self) -> str | None:
        """The last word that says what the picture is: ``baby_GT_bicubic`` is not the truth."""
        return next((word for word in reversed(self.all) if word in _ROLES), None)

    @property
    def role_rank(self) -> int:
        """0 if the name says ground truth, 2 if it says derived, and 1 if it says neither."""
        role = self.role
        if role is None:
            return 1
        return 0 if role in TRUTH_TAGS else 2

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


@lru_cache(maxsize=1 << 14)  # Names are split several times, and thousands share a folder.
def _split(text: str) -> tuple[str, ...]:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return tuple(map(_plain, _WORD.findall(unicodedata.normalize("NFC", text).casefold())))


def _plain(word: str) -> str:
    if word.isdigit():
        return word.lstrip("0") or "0"
    return word[:-1] if word.endswith("s") and word[:-1] in _ROLES else word


def paths_with_folders(sources: Sequence[Source]) -> list[str]:
    """Return each source's name, with the folders that tell it from the others.

    A source from a list of absolute paths is named without its folders, so those are put back.
    """
    folders = {os.path.dirname(source.path) for source in sources}
    if len(folders) < 2 or any("/" in source.name for source in sources):
        return [source.name for source in sources]
    paths = [source.path.split(os.sep) for source in sources]
    shared = len(os.path.commonprefix(paths))  # noqa: RUF071 - These are lists of whole folders.
    return ["/".join(path[shared:]) for path in paths]
