"""Matching images with the files that were made from them, by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

_TAG = re.compile(r"([_\-. ]?x\d+[mdw]?|[_\-. ](lr|hr|gt|lq|hq|bicubic))\Z")
_NOT_A_RESULT = re.compile(r"(?<![a-z])(lr|hr|gt|lq|hq|bicubic|input|compare)(?![a-z])")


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


def _scales_in(text: str) -> list[int]:
    return [int(tag) for tag in re.findall(r"x([2-9]|1[0-6])[mdw]?(?=\Z|[/_\-.])", text)]


def is_for_other_scale(name: str, scale: int) -> bool:
    """Whether ``name`` says that it belongs to another scale, as ``X2/0001x2.png`` does."""
    scales = _scales_in(name.casefold())
    return bool(scales) and scale not in scales


def match_names(names: Sequence[str], others: Sequence[str], scale: int) -> dict[int, int]:
    """Return {place in ``names``: place in ``others``} for each name with one clear partner.

    Partners may differ in folder, case, ending and tags such as ``x3``, ``_LR`` and ``_HR``.
    """
    matches: dict[int, int] = {}
    for key in _KEYS:
        groups: defaultdict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        taken = set(matches.values())
        for place, name in enumerate(names):
            if place not in matches:
                groups[key(name)][0].append(place)
        for place, name in enumerate(others):
            if place not in taken:
                groups[key(name)][1].append(place)
        for own, theirs in groups.values():
            if len(theirs) > 1:
                theirs = [place for place in theirs if not is_for_other_scale(others[place], scale)]
            if len(own) == len(theirs) == 1:
                matches[own[0]] = theirs[0]
        if len(matches) == len(names):
            break
    return matches


def match_results(names: Sequence[str], results: Sequence[str], scale: int) -> list[list[int]]:
    """Return, for each name, the places of the likeliest ``results``: its stem and any suffix.

    Tools often save the bicubic, LR or HR image beside their own, so those come last.
    """
    owners: defaultdict[str, set[int]] = defaultdict(set)
    for place, name in enumerate(names):
        owners[_path(name).stem].add(place)
    whole = set(owners)
    for place, name in enumerate(names):
        if _untagged(name) not in whole:
            owners[_untagged(name)].add(place)
    ranked: list[list[tuple[tuple[bool, bool], int]]] = [[] for _ in names]
    for number, path in enumerate(map(_path, results)):
        cuts = [path.stem[: mark.start()] for mark in re.finditer(r"[_\-. (]|x\d|\Z", path.stem)]
        stem = next((cut for cut in reversed(cuts) if cut in owners), None)
        if stem is None:
            continue
        for place in owners[stem]:
            folders = _path(names[place]).parent.parts
            if len(owners[stem]) > 1 and not set(folders) <= set(path.parent.parts):
                continue
            added = [part for part in path.parent.parts if part not in folders]
            extra = "/".join([*added, path.name[len(stem) :]])
            scales = _scales_in(extra)
            if not scales or scale in scales:
                ranked[place].append(((bool(_NOT_A_RESULT.search(extra)), not scales), number))
    return [[number for rank, number in found if rank == min(found)[0]] for found in ranked]
