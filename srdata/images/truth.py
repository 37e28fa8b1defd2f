"""Telling ground truth from the LR images and results that benchmark folders keep beside it.

Names nominate: they put images in families, and rank the members. Pixels then confirm, on a few
images of each kind, so that different pictures with similar names are never parted.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from srdata.images.decode import BadSource, Decoder
from srdata.images.names import LOW, MADE, TRUTH, Words, is_scale, is_tag, untagged
from srdata.images.source import Source
from srdata.pixels.levels import Array
from srdata.pixels.likeness import Likeness, could_be_same, likeness

_SAMPLES = 3  # Images of each kind that are compared.
_MOST_UNTAGGED_KINDS = 8  # Clips and classes repeat their file names in thousands of folders.


@dataclass
class Verdict:
    """``made`` come from images that stay. Of each pair in ``rivals``, either may be the truth."""

    made: set[Source] = field(default_factory=set)
    rivals: list[tuple[Source, Source]] = field(default_factory=list)


class _Member(NamedTuple):
    source: Source
    words: Words
    rank: tuple[int, bool, int]  #: The lowest in a family is the likeliest ground truth.


class _Kind(NamedTuple):
    """The words that some images have and their likely originals lack, and the reverse."""

    own: frozenset[str]
    originals: frozenset[str]
    tied: bool

    @property
    def tagged(self) -> bool:
        return any(map(is_tag, self.own | self.originals))


def find_truth(sources: Sequence[Source], decoder: Decoder, scale: int | None) -> Verdict:
    """Where a set has its ground truth once for each scale, that for ``scale`` is preferred."""
    words = [Words.of(source.name) for source in sources]
    verdict = Verdict(_in_lr_folders(sources, words))
    families = _families(sources, words)
    kinds: defaultdict[_Kind, list[tuple[_Member, _Member]]] = defaultdict(list)
    for family in families:
        members = [_ranked(sources[place], words[place], scale) for place in family]
        for member, original in _with_originals(members):
            if member.source not in verdict.made:
                kinds[_kind(member, original)].append((member, original))
    untagged_kinds = sorted(
        (k for k in kinds if not k.tagged and len(kinds[k]) >= min(3, len(families) / 2)),
        key=lambda kind: -len(kinds[kind]),
    )
    judge = _Judge(decoder)
    for kind in [*(k for k in kinds if k.tagged), *untagged_kinds[:_MOST_UNTAGGED_KINDS]]:
        finding = judge.by_majority(kind, kinds[kind])
        if finding == "made":
            verdict.made.update(member.source for member, _ in kinds[kind])
        elif finding == "rivals":
            member, original = kinds[kind][0]
            verdict.rivals.append((original.source, member.source))
    verdict.rivals = [pair for pair in verdict.rivals if not verdict.made.intersection(pair)]
    return verdict


def _in_lr_folders(sources: Sequence[Source], words: list[Words]) -> set[Source]:
    """Beside images that are called HR, a folder called LR needs no comparison."""
    if not any(each.role in ("hr", "gt", "gtmod", "hq") for each in words):
        return set()
    return {
        source
        for source, each in zip(sources, words, strict=True)
        if each.role in MADE and LOW.intersection(each.folders)
    }


def _families(sources: Sequence[Source], words: list[Words]) -> list[list[int]]:
    """Group the images whose stems, less their tags, are the same or extend another's."""
    folders = [source.name.rpartition("/")[0] for source in sources]
    # An image that is called just HR.png goes by its folder.
    cores = [untagged(each.stem) or (f"{at}/",) for each, at in zip(words, folders, strict=True)]
    known = set(cores)
    families = defaultdict(list)
    for place, (core, folder) in enumerate(zip(cores, folders, strict=True)):
        tagged = len(core) < len(words[place].stem)
        parts = [(f"{folder}/",), *_shorter(core, tagged)]
        families[next((part for part in parts if part in known), core)].append(place)
    return list(families.values())


def _shorter(core: tuple[str, ...], tagged: bool) -> Iterator[tuple[str, ...]]:
    for length in range(1, len(core)):
        for part, rest in ((core[:length], core[length:]), (core[-length:], core[:-length])):
            if tagged or not all(map(str.isdigit, rest)):  # cat_2 is just another cat.
                yield part


def _ranked(source: Source, words: Words, scale: int | None) -> _Member:
    role = 0 if words.role in TRUTH else 2 if words.role in MADE else 1
    other_scale = bool(words.scales) and scale not in words.scales
    length = len(words.stem) + sum(map(is_scale, words.folders))
    return _Member(source, words, (role, other_scale, length))


def _with_originals(family: list[_Member]) -> Iterator[tuple[_Member, _Member]]:
    """Pair each member with the best-ranked one whose folders are most like its own."""
    top = min(member.rank for member in family)
    best: dict[tuple[str, ...], _Member] = {}
    for member in family:
        for key in _folder_keys(member) if member.rank == top else ():
            best.setdefault(key, member)
    for member in family:
        near = (best[key] for key in _folder_keys(member) if key in best)
        if original := next((each for each in near if each is not member), None):
            yield member, original


def _folder_keys(member: _Member) -> list[tuple[str, ...]]:
    folders = untagged(member.words.folders)
    return [folders[start:] for start in range(len(folders) + 1)]


def _kind(member: _Member, original: _Member) -> _Kind:
    own, theirs = set(member.words.all), set(original.words.all)
    only_own, only_theirs = (
        frozenset(word for word in words if not word.isdigit())
        for words in (own - theirs, theirs - own)
    )
    return _Kind(only_own, only_theirs, member.rank == original.rank)


class _Judge:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._pixels = lru_cache(maxsize=_SAMPLES + 1)(self._decode)

    def _decode(self, source: Source) -> Array:
        return self._decoder.picture(source).on_white()

    def by_majority(self, kind: _Kind, pairs: list[tuple[_Member, _Member]]) -> str | None:
        findings: list[str | None] = []
        for member, original in pairs[:: -(-len(pairs) // _SAMPLES)]:
            findings.append(self._finding(kind, member, original))
            if findings.count(findings[-1]) > _SAMPLES // 2:
                break
        return max(findings, key=findings.count)

    def _finding(self, kind: _Kind, member: _Member, original: _Member) -> str | None:
        like = self._compare(kind, member.source, original.source)
        if not like.same:
            return None
        resized = like.smaller or like.larger
        if kind.tied:
            return "rivals" if kind.tagged or resized or like.sharpness_differs else None
        if original.words.role in TRUTH:
            return "made" if kind.tagged or like.smaller or like.redrawn else None
        if not (resized or like.redrawn):
            return None  # A copy, or an edit of a photograph.
        itself_made = original.words.role in MADE or any(map(is_scale, kind.originals))
        return "rivals" if like.larger or itself_made else "made"

    def _compare(self, kind: _Kind, source: Source, original: Source) -> Likeness:
        try:
            headers = self._decoder.header(source), self._decoder.header(original)
            size, other = ((header.height, header.width) for header in headers)
            # Names that differ only in numbers or endings, at one size, are frames or formats.
            if not could_be_same(size, other) or (size == other and not kind.own | kind.originals):
                return Likeness(False)
            return likeness(self._pixels(source), self._pixels(original))
        except BadSource:  # Whoever goes on to read it reports it.
            return Likeness(False)
