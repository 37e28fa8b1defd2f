"""Tags in an image's path, such as HR, bicubic and x4, and grouping images by their names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from srdata.formats.source import Source, split_name

# Tags for a picture as it was taken.
HR_TAGS = frozenset({"hr", "gt", "hq", "gtmod"})
TRUTH_TAGS = HR_TAGS | frozenset(
    {"truth", "groundtruth", "high", "highres", "hires"}
    | {"original", "originals", "orig", "target", "label", "sharp", "clean"}
)
# Tags for a picture that was made from another.
LR_TAGS = frozenset({"lr", "lq", "lrbi", "lrbd", "lrdn", "lrbic", "lrblur", "lowres"})
DERIVED_TAGS = LR_TAGS | frozenset(
    {"sr", "low", "bicubic", "bic", "bi", "bd", "bilinear", "nearest", "blur", "blurred", "noisy"}
    | {"input", "inputs", "output", "outputs", "out", "result", "results", "pred", "degraded"}
    | {"downsampled", "downscaled", "upscaled", "small", "thumb", "thumbs", "thumbnails"}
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
_WORD = re.compile(r"x(?:[2-9]|1[0-6])(?!\d|[_\-]?y\d)|\d+|[^\W\d_]+?(?=x\d|[\W\d_]|\Z)")
_SCALE_WORDS = frozenset(f"x{scale}" for scale in range(2, 17))
_METHOD = re.compile(r".*(gan|cnn|sr)|net|swin|swinir|rcan|rdn|espcn|ours")

_MOST_VERSIONS = 12  # If more names share a prefix, they are a series, not versions of a picture.
_ENDING = re.compile(r"(.+)[_\-. ]([^_\-. ]+)")


class PathWords(NamedTuple):
    """The words of a path's folders and of its stem, in lower case. A scale is spelt ``x4``."""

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


@lru_cache(maxsize=1024)  # Thousands of images share a folder, or a name.
def _split(text: str) -> tuple[str, ...]:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return tuple(_WORD.findall(unicodedata.normalize("NFC", text).casefold()))


def common_length(lists: list[list[str]]) -> int:
    """Return how many items at the start are the same in all the ``lists``."""
    for place, items in enumerate(zip(*lists, strict=False)):
        if len(set(items)) > 1:
            return place
    return min(map(len, lists))


def paths_with_folders(sources: Sequence[Source]) -> list[str]:
    """Return each source's name, with the folders that tell it from the others.

    A source from a list of absolute paths is named without its folders, so those are put back.
    """
    folders = {os.path.dirname(source.path) for source in sources}
    if len(folders) < 2 or any("/" in source.name for source in sources):
        return [source.name for source in sources]
    paths = [source.path.split(os.sep) for source in sources]
    shared = common_length(paths)
    return ["/".join(path[shared:]) for path in paths]


def group_families(paths: list[str], words: list[PathWords]) -> list[list[int]]:
    """Return the indices of images that may be versions of one picture, in groups.

    Two images are grouped if their stems, without tags, are equal, or one extends the other.
    """
    folders = [path.rpartition("/")[0] for path in paths]
    # An image that is called just HR.png goes by its folder.
    untagged_stems = [
        untagged(each.stem) or (f"{at}/",) for each, at in zip(words, folders, strict=True)
    ]
    known, beginnings = set(untagged_stems), _shared_prefixes(paths)
    families = defaultdict(list)
    for place, (core, folder) in enumerate(zip(untagged_stems, folders, strict=True)):
        tagged = any(map(is_tag, words[place].all))
        parts = (
            part
            for part in [(f"{folder}/",), *_prefixes_and_suffixes(core, tagged)]
            if part in known
        )
        # A stem with tags is grouped by its untagged words, so it needs no shared prefix.
        beginning = beginnings.get(place) if core == words[place].stem else None
        families[next(parts, beginning or core)].append(place)
    return list(families.values())


def _prefixes_and_suffixes(core: tuple[str, ...], tagged: bool) -> Iterator[tuple[str, ...]]:
    """Yield the shorter stems that ``core`` may be an extension of."""
    for length in range(1, len(core)):
        for part, rest in ((core[:length], core[length:]), (core[-length:], core[:-length])):
            if tagged or not all(map(str.isdigit, rest)):  # cat_2 is just another cat.
                yield part


def _shared_prefixes(paths: list[str]) -> dict[int, tuple[str, ...]]:
    """Map the index of each name like cat_big to the words of cat, if cat_small is there too."""
    stems = (split_name(path.rpartition("/")[2])[0] for path in paths)
    parts = {
        n: found.groups() for n, stem in enumerate(stems) if (found := _ENDING.fullmatch(stem))
    }
    different = set(parts.values())
    versions, uses = Counter(b for b, _ in different), Counter(e for _, e in different)
    return {
        place: untagged(PathWords.of(f"{beginning}.").stem)
        for place, (beginning, ending) in parts.items()
        if 1 < versions[beginning] <= _MOST_VERSIONS and uses[ending] > 1
    }
