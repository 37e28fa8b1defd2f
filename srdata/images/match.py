"""Matching images with the files that were made from them, by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

_TAG = re.compile(r"([_\-. ]?x\d+[mdw]?|[_\-. ](lr|hr|gt|lq|hq|bicubic))\Z")


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold())


def _untagged(name: str) -> str:
    stem = _path(name).stem
    while (shorter := _TAG.sub("", stem)) not in (stem, ""):
        stem = shorter
    return stem


# From the strictest to the loosest.
_KEYS: tuple[Callable[[str], object], ...] = (
    lambda name: name,
    lambda name: (_path(name).parent, _path(name).stem),
    lambda name: (_path(name).parent, _TAG.sub("", _path(name).stem)),
    lambda name: (_path(name).parent, _untagged(name)),
    lambda name: (_path(name).parent.name, _untagged(name)),
    lambda name: _path(name).stem,
    _untagged,
)


def is_for_other_scale(name: str, scale: int) -> bool:
    """Whether ``name`` says that it belongs to another scale, as ``X2/0001x2.png`` does."""
    path = _path(name).with_suffix("").as_posix()
    tags = re.findall(r"x([2-9]|1[0-6])[mdw]?(?=\Z|[/_\-.])", path)
    return bool(tags) and str(scale) not in tags


def match_names(
    names: Sequence[str], others: Sequence[str], scale: int, *, any_suffix: bool = False
) -> dict[int, int]:
    """Return {place in ``names``: place in ``others``} for each name with one clear partner.

    Partners may differ in folder, case, ending and tags such as ``x3``, ``_LR`` and ``_HR``. With
    ``any_suffix``, ``bird_MyNet.png`` is also a partner of ``bird.png``.
    """
    matches: dict[int, int] = {}

    def pair_up(key: Callable[[str], object], other_key: Callable[[str], object]) -> None:
        groups: defaultdict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        taken = set(matches.values())
        for place, name in enumerate(names):
            if place not in matches:
                groups[key(name)][0].append(place)
        for place, name in enumerate(others):
            if place not in taken:
                groups[other_key(name)][1].append(place)
        for own, theirs in groups.values():
            if len(theirs) > 1:
                theirs = [place for place in theirs if not is_for_other_scale(others[place], scale)]
            if len(own) == len(theirs) == 1:
                matches[own[0]] = theirs[0]

    for key in _KEYS:
        if len(matches) < len(names):
            pair_up(key, key)
    if any_suffix:
        stems = {_untagged(name) for name in names}

        def longest_stem(name: str) -> str | None:
            stem = _path(name).stem
            cuts = [stem[: mark.start()] for mark in re.finditer(r"[_\-. (]|x\d|\Z", stem)]
            return next((cut for cut in reversed(cuts) if cut in stems), None)

        pair_up(_untagged, longest_stem)
    return matches
