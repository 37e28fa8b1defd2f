"""Pairing HR images with the LR images or results that were made of them, by name and size."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from srdata.base.messages import few
from srdata.errors import SRDataError
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.geometry import Geometry, Size, cut_to
from srdata.sources.find import FoundSources, uniquely_named
from srdata.sources.name_tags import PathWords, is_scale, untagged
from srdata.sources.patterns import Link, own_words, relate, stem_pieces, stem_words

_NOT_A_RESULT = frozenset({"lr", "hr", "gt", "lq", "hq", "bicubic", "input", "compare"})
_LAST_NUMBER = re.compile(r"\d+(?=\.\w+\Z)")
_SAMPLES = 3  # How many pairs of a pattern may be compared.
_MOST_MISSES = 12  # After so many patterns of unrelated pictures, no more are compared.

# Sets are often cut to 12, which serves x2, x3 and x4 at once, or to suit a network.
_USUAL_MULTIPLES = (12, 8, 16, 24, 32, 48, 60, 64)


class Rank(NamedTuple):
    """How likely a name is to be the partner that is sought. The lowest is the best."""

    last_resort: bool
    inferred: bool
    lost: int  #: How many of the original's words it lacks, such as those of its folder.
    rest: tuple[int, ...]


def is_for_other_scale(name: str, scale: float) -> bool:
    """Whether ``name`` says that it belongs to another scale, as ``X2/0001x2.png`` does."""
    scales = PathWords.of(name).scales
    return bool(scales) and int(scale) not in scales  # The word in x2.5 is x2.


class Partners(NamedTuple):
    """What was found for one original: the best of the names that hold its key, by their places."""

    places: list[int]
    inferred: bool  #: More than known tags tell the names apart, so the pictures must agree.
    rivals: bool  #: They are of several patterns, which are equally likely.


def find_partners(
    names: Sequence[str],
    others: Sequence[str],
    rank: Callable[[str, str], Rank | None],
    show_the_same: Callable[[Link], bool],
) -> list[Partners]:
    """Return, for each of ``names``, those of ``others`` that were made of it.

    ``rank(name, other)`` is lowest for the likeliest, or None to rule one out. A pattern that is
    inferred counts only if a few of its links ``show_the_same`` picture.
    """
    found: list[list[tuple[Rank, int, int]]] = [[] for _ in names]
    misses = 0
    for number, pattern in enumerate(relate(names, others)):
        ranked = {link: r for link in pattern if (r := rank(names[link[0]], others[link[1]]))}
        doubtful = [
            link
            for link, r in ranked.items()
            if r.inferred and all(r <= each[0] for each in found[link.original])
        ]
        samples = doubtful[:: max(1, len(doubtful) // _SAMPLES)]
        if doubtful and not (misses < _MOST_MISSES and any(map(show_the_same, samples))):
            misses += 1
            ranked = {link: r for link, r in ranked.items() if not r.inferred}
        for link, r in ranked.items():
            found[link.original].append((r, number, link.other))
    partners = []
    for candidates in found:
        best = [each for each in candidates if each[0] == min(candidates)[0]]
        inferred = len(best) > 1 or any(r.inferred for r, _, _ in best)
        forms = {_LAST_NUMBER.sub("#", others[place]) for _, _, place in best}
        rivals = len({number for _, number, _ in best}) > 1 and len(forms) > 1
        partners.append(Partners([place for _, _, place in best], inferred, rivals))
    return partners


def rank_as_lr(scale: float, name: str, other: str) -> Rank:
    """An LR image is named as its HR image is, but for tags and for DIV2K's m, d and w."""
    if other == name:
        return Rank(False, False, 0, (0,))
    ours, theirs = stem_words(name), stem_words(other)
    is_plain = ours == theirs or theirs in [(*ours, letter) for letter in "mdw"]
    inferred = not (is_plain or stem_pieces(name) == stem_pieces(other))
    # Any numbers count alike, since 0.85 is two words and 1 is one.
    added = 1 + (len(theirs) > len(ours)) + sum(not w.isdigit() for w in set(theirs) - set(ours))
    return Rank(is_for_other_scale(other, scale), inferred, _lost(name, other), (added,))


def rank_as_result(scale: float, name: str, other: str) -> Rank | None:
    """A result's name starts as its image's does, and should name the scale.

    Tools often save the bicubic, LR or HR image beside their own, so those come last.
    """
    own = own_words(other, name)
    scales = {word for word in own if is_scale(word)}
    if scales and f"x{int(scale)}" not in scales:
        return None
    ours, theirs = stem_pieces(name), stem_pieces(other)
    inferred = not ours or theirs[: len(ours)] != ours
    return Rank(bool(_NOT_A_RESULT & set(own)), inferred, _lost(name, other), (not scales,))


def _lost(name: str, other: str) -> int:
    """A number of the stem that ``other`` lacks is not of the key, as in a-C-000 and a-R-001."""
    numbers = Counter(filter(str.isdigit, stem_words(name))) - Counter(stem_words(other))
    return len(untagged(tuple((own_words(name, other) - numbers).elements())))


def hr_first(found: FoundSources, where: str, decoder: Decoder) -> FoundSources:
    """Return ``found`` with the HR image of each pair as its source, and the LR as its partner."""
    if not found.partners:
        return found
    if len(found.partners) < len(found.sources):
        raise SRDataError(f"{where} mixes a list of pairs with other images. Give them apart.")
    pairs = list(found.partners.items())
    orders = [_by_size(*pair, decoder) or _by_words(*pair) for pair in pairs]
    known = set(orders) - {0} or _by_repeats(pairs)
    if 0 in orders and len(known) != 1:
        unclear = few([source.name for source in pairs[orders.index(0)]])
        raise SRDataError(
            f"Neither sizes nor names show which image is HR in {where}, as in {unclear}. "
            "Give the HR images as --images-dir and the LR images as --lr-dir."
        )
    usual = min(known)
    ordered = zip(pairs, orders, strict=True)
    pairs = [(a, b) if (order or usual) == 1 else (b, a) for (a, b), order in ordered]
    hr_sources = uniquely_named([high for high, _ in pairs])
    return replace(
        found,
        sources=hr_sources,
        partners=dict(zip(hr_sources, (low for _, low in pairs), strict=True)),
    )


def _by_size(first: Source, second: Source, decoder: Decoder) -> int:
    """Return 1 if the first is HR, -1 if the second is, and 0 if their widths do not show it."""
    try:
        ratio = decoder.header(first).width / decoder.header(second).width
    except BadSource:  # It is reported later, when it is read for use.
        return 0
    if ratio > 1.2:
        return 1
    return -1 if ratio < 1 / 1.2 else 0


def _by_words(first: Source, second: Source) -> int:
    """Return 1 if the first is HR, -1 if the second is, and 0 if their tags do not show it."""
    # A list of absolute paths keeps the folders only in ``path``.
    one, other = (PathWords.of(each.path.replace("\\", "/")).role_rank for each in (first, second))
    if one == other:
        return 0
    return 1 if one < other else -1


def _by_repeats(pairs: list[tuple[Source, Source]]) -> set[int]:
    """One HR image may have several inputs, so the column that repeats its files is HR."""
    first, second = (len({each.path for each in column}) for column in zip(*pairs, strict=True))
    if first == second:
        return set()
    return {1 if first < second else -1}


def is_downscaled(lr: Size, hr: Size, scale: float, multiple: float) -> bool:
    """Whether ``lr`` is ``hr``, cut to ``multiple``, shrunk by ``scale``."""
    return lr == Geometry.of(scale).small_size(cut_to(hr, multiple))


def is_enlarged(image: Size, hr: Size, scale: float, multiple: float) -> bool:
    """Whether ``image`` has the size of ``hr`` cut to ``multiple``.

    If ``multiple`` is the scale, ``image`` may have a few more rows and columns, which the scale
    would cut off too.
    """
    cut, is_least = cut_to(hr, multiple), multiple in (scale, Geometry.of(scale).hr)
    return image == cut or (is_least and cut_to(image, multiple) == cut)


def common_multiple(
    pairs: Sequence[tuple[Size, Size]],
    scale: float,
    fits: Callable[[Size, Size, float, float], bool],
    least: float | None = None,
) -> float:
    """Return the multiple that HR was cut to, judged by which fits most (image, hr) ``pairs``.

    In a tie it is the ``least``, which by default is one block.
    """
    block = Geometry.of(scale).hr
    multiples = [least or block, block, *(m for m in _USUAL_MULTIPLES if m % block == 0)]
    if all(fits(*pair, scale, multiples[0]) for pair in pairs):
        return multiples[0]
    return max(multiples, key=lambda m: sum(fits(*pair, scale, m) for pair in pairs))
