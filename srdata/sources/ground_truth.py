"""Telling ground truth from the LR images and results that benchmark folders keep beside it.

Images with similar names form a family, whose members are ranked by how much their names suggest
ground truth. Each member is paired with its likely original, and the pairs are grouped by how the
two names differ. Comparing the pixels of a few pairs then decides for the whole group, so that
different pictures with similar names are all kept.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from srdata.base.messages import count, few
from srdata.errors import SRDataError
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.alignment import Likeness, could_be_same, likeness, to_grey_or_rgb
from srdata.pixels.levels import Array
from srdata.sources.filters import Filter
from srdata.sources.find import FoundSources
from srdata.sources.name_tags import (
    DERIVED_TAGS,
    HR_TAGS,
    LR_TAGS,
    TRUTH_TAGS,
    PathWords,
    common_length,
    group_families,
    is_method,
    is_scale,
    is_tag,
    paths_with_folders,
    untagged,
)

_TAKE_ALL = "--include '*' takes everything"
_SAMPLES = 3  # How many pairs are compared for each difference between names.
# Clips and classes repeat their file names in thousands of folders, so the search gives up after
# this many differences in a row turn out to be between unrelated pictures.
_MOST_MISSES = 12


def ground_truth(
    found: FoundSources, where: str, chosen: Filter, decoder: Decoder, scale: int | None
) -> FoundSources:
    """Return ``found`` less its LR images and results, unless ``--include`` has named them."""
    if chosen.takes_everything:
        return found
    verdict = TruthVerdict()
    for sources in found.by_root():
        each = find_truth(sources, decoder, scale)
        verdict.derived |= each.derived
        verdict.ambiguous += each.ambiguous
    derived = [source.name for source in found.sources if source in verdict.derived]
    if chosen.include:
        if not (copies := derived + [rival.name for _, rival in verdict.ambiguous]):
            return found
        note = (
            f"--include takes images of {where} that look made from others that it takes, such as "
            f"{few(copies, 3)}. They count as ground truth."
        )
        return replace(found, warnings=[*found.warnings, note])
    if verdict.ambiguous:
        first, second = (source.name for source in verdict.ambiguous[0])
        raise SRDataError(
            f"{where} holds several versions of its pictures, such as {first} and {second}, and "
            "it is not plain which is the ground truth. Give the folder that holds it alone, or "
            f"choose in prepare or evaluate, as in --include '{_pattern_for(first, second)}'. "
            f"{_TAKE_ALL}."
        )
    if not derived:
        return found
    kept = [source for source in found.sources if source not in verdict.derived]
    note = (
        f"Used only the ground truth in {where}: {count(len(kept), 'image')}, such as "
        f"{kept[0].name}. Left out {count(len(derived), 'LR image')} or other versions: "
        f"{few(derived, 3)}. "
        f"In prepare and evaluate, --include and --exclude choose; {_TAKE_ALL}."
    )
    return replace(found, sources=kept, warnings=[*found.warnings, note])


def _pattern_for(name: str, other: str) -> str:
    """Return a pattern that is likely to take the images like ``name`` and none like ``other``."""
    (*folders, file), (*other_folders, other_file) = name.split("/"), other.split("/")
    if own := [folder for folder in folders if folder not in other_folders]:
        return f"{own[0]}/*"
    pieces, other_pieces = (re.split(r"(?=[_\-. ])", name) for name in (file, other_file))
    shared = common_length([pieces, other_pieces])
    return "*" + "".join(pieces[shared:]) if shared else file


@dataclass
class TruthVerdict:
    """What was found out about a set of images.

    ``derived`` are LR images or results, made from other images of the set. Each ``ambiguous`` pair
    is two versions of a picture that could both be the ground truth, the likelier one first.
    """

    derived: set[Source] = field(default_factory=set)
    ambiguous: list[tuple[Source, Source]] = field(default_factory=list)


class _Member(NamedTuple):
    """An image in a family of similar names."""

    source: Source
    words: PathWords
    #: (role, is for another scale, length of name). The lowest is the likeliest ground truth.
    rank: tuple[int, bool, int]

    @property
    def for_other_scale(self) -> bool:
        return self.rank[1]


class _NameDifference(NamedTuple):
    """How an image's name differs from that of its likely original.

    ``own`` are the words that only the image has, and ``originals`` those that only the original
    has. ``tied`` means that the two have the same rank.
    """

    own: frozenset[str]
    originals: frozenset[str]
    tied: bool

    @property
    def tagged(self) -> bool:
        return any(is_tag(word) or is_method(word) for word in self.own | self.originals)

    @property
    def named_as_derived(self) -> bool:
        """Whether the image's own words mark it as an LR image or a result.

        "lr" and "low" do not count, since photographers write LR for Lightroom.
        """
        words = self.own - {"lr", "low"}
        return any(word in DERIVED_TAGS or is_scale(word) or is_method(word) for word in words)


_Pair: TypeAlias = tuple[_Member, _Member]  #: An image, and the one that it may be made from.


def find_truth(sources: Sequence[Source], decoder: Decoder, scale: int | None) -> TruthVerdict:
    """Find the derived images. Of ground truth stored for each scale, prefer that for ``scale``."""
    paths = paths_with_folders(sources)
    words = list(map(PathWords.of, paths))
    families = group_families(paths, words)
    differences: defaultdict[_NameDifference, list[_Pair]] = defaultdict(list)
    for family in (places for places in families if len(places) > 1):
        members = [_ranked(sources[place], words[place], scale) for place in family]
        for pair in _with_originals(members):
            differences[_name_difference(*pair)].append(pair)
    verdict, check = TruthVerdict(), _PixelCheck(decoder)
    # Beside a folder that is called HR, one that is called LR needs no comparison.
    has_hr_folder = any(HR_TAGS.intersection(each.folders) for each in words)
    derived_folders = set(LR_TAGS) if has_hr_folder else set()
    for group in _worth_comparing(differences, len(families)):
        for difference, ambiguous in check.findings(group, differences):
            if ambiguous:
                verdict.ambiguous.append(ambiguous)
            else:
                verdict.derived.update(member.source for member, _ in differences[difference])
                derived_folders |= difference.own & DERIVED_TAGS
    verdict.derived.update(
        source
        for source, each in zip(sources, words, strict=True)
        if derived_folders.intersection(each.folders) and each.role in DERIVED_TAGS
    )
    verdict.ambiguous = [
        pair for pair in verdict.ambiguous if not verdict.derived.intersection(pair)
    ]
    return verdict


def _worth_comparing(
    differences: Mapping[_NameDifference, list[_Pair]], families: int
) -> list[list[_NameDifference]]:
    """Return two lists, the commonest first: differences that suggest a derived image, and others.

    A rare difference without any tag is left out.
    """
    suspect, others = [], []
    for difference in sorted(differences, key=lambda difference: -len(differences[difference])):
        if difference.named_as_derived or difference.own & LR_TAGS:
            suspect.append(difference)
        elif difference.tagged or len(differences[difference]) >= min(3, families / 2):
            others.append(difference)
    return [suspect, others]


def _ranked(source: Source, words: PathWords, scale: int | None) -> _Member:
    other_scale = bool(words.scales) and scale not in words.scales
    length = len(words.stem) + sum(map(is_scale, words.folders))
    return _Member(source, words, (words.role_rank, other_scale, length))


def _with_originals(family: list[_Member]) -> Iterator[tuple[_Member, _Member]]:
    """Pair each member with the best-ranked one whose folders are most like its own."""
    top = min(member.rank for member in family)
    best: dict[tuple[str, ...], _Member] = {}
    for member in family:
        if member.rank == top:
            for key in _folder_keys(member):
                best.setdefault(key, member)
    for member in family:
        near = (best.get(key) for key in _folder_keys(member))
        if others := [each for each in near if each and each is not member]:
            own = set(member.words.folders)
            yield member, max(others, key=lambda each: len(own.intersection(each.words.folders)))


def _folder_keys(member: _Member) -> list[tuple[str, ...]]:
    """Return every prefix and suffix of the folders' untagged words, the longest first.

    Both are needed, since a set may be laid out as clip/method or as method/clip.
    """
    folders = untagged(member.words.folders)
    lengths = range(len(folders), 0, -1)
    return [*(part for n in lengths for part in (folders[:n], folders[-n:])), ()]


def _name_difference(member: _Member, original: _Member) -> _NameDifference:
    own, theirs = set(member.words.all), set(original.words.all)
    only_own, only_theirs = (
        frozenset(word for word in words if not word.isdigit())
        for words in (own - theirs, theirs - own)
    )
    return _NameDifference(only_own, only_theirs, member.rank == original.rank)


class _PixelCheck:
    """Compares the pixels of a few pairs, to learn what a difference between names means."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._pixels = lru_cache(maxsize=_SAMPLES + 1)(self._decode)

    def _decode(self, source: Source) -> Array:
        return to_grey_or_rgb(self._decoder.read(source).flattened().pixels)

    def findings(
        self, order: list[_NameDifference], differences: Mapping[_NameDifference, list[_Pair]]
    ) -> Iterator[tuple[_NameDifference, tuple[Source, Source] | None]]:
        """Yield (difference, None) for derived images, and (difference, a pair) if ambiguous."""
        misses = 0
        for difference in order:
            finding, example = self._by_majority(difference, differences[difference])
            misses = 0 if finding else misses + 1
            if finding:
                yield difference, example if finding == "ambiguous" else None
            elif misses == _MOST_MISSES:
                return

    def _by_majority(
        self, difference: _NameDifference, pairs: list[_Pair]
    ) -> tuple[str | None, tuple[Source, Source]]:
        """Return the commonest ``_finding`` of a few pairs, and an example, likely truth first."""
        findings, examples = [], {}
        step = math.ceil(len(pairs) / _SAMPLES)
        for member, original in pairs[::step]:
            like = self._compare(difference, member.source, original.source)
            findings.append(_finding(difference, member, original, like))
            both = original.source, member.source
            reverse = like.larger or like.sharper or any(map(is_method, difference.originals))
            examples[findings[-1]] = (both[1], both[0]) if reverse else both
            if findings.count(findings[-1]) > _SAMPLES // 2:
                break
        usual = max(findings, key=findings.count)
        return usual, examples[usual]

    def _compare(self, difference: _NameDifference, source: Source, original: Source) -> Likeness:
        try:
            headers = self._decoder.header(source), self._decoder.header(original)
            size, other = ((header.height, header.width) for header in headers)
            # Names that differ only in numbers or endings, at one size, are frames or formats.
            same_words = not (difference.own or difference.originals)
            if not could_be_same(size, other) or (size == other and same_words):
                return Likeness(False)
            return likeness(self._pixels(source), self._pixels(original))
        except BadSource:  # It is reported later, when it is read for use.
            return Likeness(False)


def _finding(
    difference: _NameDifference, member: _Member, original: _Member, like: Likeness
) -> str | None:
    """Return "derived", "ambiguous", or None for a picture of its own, a copy or an edit."""
    if not like.same:
        return None
    resized = like.smaller or like.larger
    if difference.tied:
        refocused = like.same_tones and (like.softer or like.sharper)
        return "ambiguous" if difference.tagged or resized or refocused else None
    if original.words.role in TRUTH_TAGS:
        if like.larger and not member.for_other_scale:
            return "ambiguous"
        return "derived" if difference.tagged or like.smaller or like.softer else None
    if not (resized or like.softer or difference.named_as_derived):
        return None
    original_is_derived = original.words.role in DERIVED_TAGS or any(
        map(is_scale, difference.originals)
    )
    return "ambiguous" if like.larger or original_is_derived else "derived"
