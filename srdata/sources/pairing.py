"""Pairing HR images with the LR images or results that were made of them, by name and size."""

import operator
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import PurePosixPath
from typing import TypeAlias

from srdata.base.messages import few
from srdata.errors import SRDataError
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.sources.find import FoundSources, uniquely_named
from srdata.sources.name_tags import PathWords, untagged

_TAG = re.compile(r"([_\-. ]?x\d+[mdw]?|[_\-. ](lr|hr|gt|lq|hq|bicubic))\Z")
_NOT_A_RESULT = re.compile(r"(?<![a-z])(lr|hr|gt|lq|hq|bicubic|input|compare)(?![a-z])")

Size: TypeAlias = tuple[int, int]  #: Height and width.
# Sets are often cut to 12, which serves x2, x3 and x4 at once, or to suit a network.
_USUAL_MULTIPLES = (12, 8, 16, 24, 32, 48, 60, 64)


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold())


def _untagged(name: str) -> str:
    stem = _path(name).stem
    while (shorter := _TAG.sub("", stem)) not in (stem, ""):
        stem = shorter
    return stem


# Two names match if one of these gives both the same key. The strictest is tried first.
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
    scales = PathWords.of(name).scales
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


def infer_matches(names: Sequence[str], others: Sequence[str], scale: int) -> dict[int, int]:
    """Match as ``match_names`` does, where the tags are not ones that srdata knows.

    Any word that all the names on one side share is taken for a tag. A name in ``others`` may also
    end in words that vary, as ``0001_128x128`` does.
    """
    usable = [place for place, name in enumerate(others) if not is_for_other_scale(name, scale)]
    usable = usable or list(range(len(others)))
    ours, theirs = (
        _distinctive_words(names),
        _distinctive_words([others[place] for place in usable]),
    )
    times = Counter(ours)
    owners = {words: place for place, words in enumerate(ours) if times[words] == 1}
    partners = defaultdict(list)
    for place, words in zip(usable, theirs, strict=True):
        starts = (words[:length] for length in range(len(words), -1, -1))
        start = next((start for start in starts if start in times), None)
        if start is not None and start in owners:
            partners[owners[start]].append((len(words), place))
    matches = {}
    for owner, found in partners.items():
        shortest = min(found)[0]
        closest = [place for length, place in found if length == shortest]
        if len(closest) == 1:
            matches[owner] = closest[0]
    return matches


def _distinctive_words(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Return each name's words, less the tags and those that every name has. 007 counts as 7."""
    each = [untagged(PathWords.of(name).all) for name in names]
    shared = reduce(operator.and_, map(Counter, each)) if each else Counter()
    own = []
    for name in each:
        words = list(reversed(name))  # Tags mostly come last, so remove them from the end.
        for word in shared.elements():
            words.remove(word)
        own.append(tuple(word.lstrip("0") for word in reversed(words)))
    return own


def match_results(names: Sequence[str], results: Sequence[str], scale: int) -> list[list[int]]:
    """Return, for each name, the indices of the likeliest ``results`` that begin with its stem.

    Tools often save the bicubic, LR or HR image beside their own, so those are chosen last.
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
                rank = bool(_NOT_A_RESULT.search(extra)), not scales  # The lowest is the best.
                ranked[place].append((rank, number))
    return [[number for rank, number in found if rank == min(found)[0]] for found in ranked]


def hr_first(found: FoundSources, where: str, decoder: Decoder) -> FoundSources:
    """Return ``found`` with the HR image of each pair as its source, and the LR as its partner."""
    if not found.partners:
        return found
    if len(found.partners) < len(found.sources):
        raise SRDataError(f"{where} mixes a list of pairs with other images. Give them apart.")
    pairs = list(found.partners.items())
    orders = [_by_size(*pair, decoder) or _by_words(*pair) for pair in pairs]
    known = set(orders) - {0}
    if 0 in orders and len(known) != 1:
        unclear = few([source.name for source in pairs[orders.index(0)]])
        raise SRDataError(
            f"Neither sizes nor names show which image is HR in {where}, as in {unclear}. "
            "Give the HR images as --images-dir and the LR images as --lr-dir."
        )
    usual = min(known)
    ordered = zip(pairs, orders, strict=True)
    pairs = [(a, b) if (order or usual) == 1 else (b, a) for (a, b), order in ordered]
    hr_sources = list(uniquely_named([high for high, _ in pairs]))
    return replace(
        found,
        sources=hr_sources,
        partners=dict(zip(hr_sources, (low for _, low in pairs), strict=True)),
    )


def hr_alone(found: FoundSources, where: str, decoder: Decoder) -> FoundSources:
    """For a list of pairs, return each HR image once, with a warning. Return others unchanged."""
    if not found.partners:
        return found
    hr_sources: dict[str, Source] = {}
    for source in hr_first(found, where, decoder).sources:
        hr_sources.setdefault(source.path, source)
    note = (
        f"{where} lists pairs, and only its HR images are used. To score against its LR images, "
        f"build a file with `srdata prepare --eval --images-dir {where}`."
    )
    return FoundSources(list(hr_sources.values()), found.passed_over, [*found.warnings, note])


def _by_size(first: Source, second: Source, decoder: Decoder) -> int:
    """Return 1 if the first is HR, -1 if the second is, and 0 if their widths do not show it."""
    try:
        ratio = decoder.header(first).width / decoder.header(second).width
    except BadSource:  # It is reported later, when it is read for use.
        return 0
    if ratio > 1.5:
        return 1
    return -1 if ratio < 1 / 1.5 else 0


def _by_words(first: Source, second: Source) -> int:
    """Return 1 if the first is HR, -1 if the second is, and 0 if their tags do not show it."""
    # A list of absolute paths keeps the folders only in ``path``.
    one, other = (PathWords.of(each.path.replace("\\", "/")).role_rank for each in (first, second))
    if one == other:
        return 0
    return 1 if one < other else -1


def cut_to(size: Size, multiple: int) -> Size:
    return size[0] // multiple * multiple, size[1] // multiple * multiple


def is_downscaled(lr: Size, hr: Size, scale: int, multiple: int) -> bool:
    """Whether ``lr`` is ``hr``, cut to ``multiple``, shrunk by ``scale``."""
    return (lr[0] * scale, lr[1] * scale) == cut_to(hr, multiple)


def is_enlarged(image: Size, hr: Size, scale: int, multiple: int) -> bool:
    """Whether ``image`` has the size of ``hr`` cut to ``multiple``.

    If ``multiple`` is the scale, ``image`` may have a few more rows and columns, which the scale
    would cut off too.
    """
    return cut_to(image, scale) == cut_to(hr, multiple) and (
        multiple == scale or image == cut_to(hr, multiple)
    )


def common_multiple(
    pairs: Sequence[tuple[Size, Size]], scale: int, fits: Callable[[Size, Size, int, int], bool]
) -> int:
    """Return the multiple that HR was cut to, judged by which fits most (image, hr) ``pairs``.

    In a tie it is the scale.
    """
    multiples = [scale, *(m for m in _USUAL_MULTIPLES if m % scale == 0)]
    if all(fits(*pair, scale, scale) for pair in pairs):
        return scale
    return max(multiples, key=lambda m: sum(fits(*pair, scale, m) for pair in pairs))
