"""Telling ground truth from the LR images and results that benchmark folders keep beside it.

Each likely set of originals is tried in turn: names that others extend, names with a word such as
HR, and names with any common word. The other names are related to it, and a few pictures of each
pattern decide whether that pattern holds other versions. A word must then say which is the truth.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from srdata.base.messages import bullets, count, few
from srdata.errors import SRDataError
from srdata.formats.marks import is_drawn_by_us
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.alignment import Likeness, could_be_same, is_mask, likeness, to_grey_or_rgb
from srdata.pixels.levels import Array
from srdata.sources.filters import Filter
from srdata.sources.find import FoundSources
from srdata.sources.name_tags import (
    DERIVED_TAGS,
    HR_TAGS,
    LR_TAGS,
    TRUTH_TAGS,
    PathWords,
    is_method,
    is_scale,
    is_tag,
    paths_with_folders,
)
from srdata.sources.patterns import Link, all_words, option_for, own_words, relate, stem_words

_TAKE_ALL = "--include '*' takes everything"
_SAMPLES = 3  # How many pairs are compared for each pattern.
# Clips and classes repeat their file names in thousands of folders, so the search gives up after
# this many patterns in a row turn out to be of unrelated pictures.
_MOST_MISSES = 12
_MOST_WORDS = 8  # How many of the commonest words are tried as the mark of the originals.
# A few pictures with a twin in other tones are edits: under so many, and this share of the set.
_MOST_EDITS, _EDITED_SHARE = 10, 1 / 3
_WHOLE_NUMBER = re.compile(r"(?<![^\W_])0*(\d+)(?![^\W_])")


def ground_truth(
    found: FoundSources, where: str, chosen: Filter, decoder: Decoder, scale: float | None
) -> FoundSources:
    """Return ``found`` less its LR images and results, unless ``--include`` has named them."""
    if chosen.takes_everything:
        return found
    found = _without_figures(found, where)
    verdicts = [find_truth(sources, decoder, scale) for sources in found.by_root()]
    left_out = {source for verdict in verdicts for source in verdict.derived}
    derived = [source.name for source in found.sources if source in left_out]
    versions = next((verdict.versions for verdict in verdicts if verdict.versions), [])
    if chosen.include:
        if not (copies := derived + [each[0].name for each in versions[1:]]):
            return found
        note = (
            f"--include takes images of {where} that look made from others that it takes, such as "
            f"{few(copies, 3)}. They count as ground truth."
        )
        return replace(found, warnings=[*found.warnings, note])
    if versions:
        raise SRDataError(
            f"{where} holds several versions of its pictures, and it is not plain which is the "
            f"ground truth. Give the folder that holds it alone, or in prepare and evaluate choose "
            f"one of these. {_TAKE_ALL}.{bullets(_choices(versions))}"
        )
    if not derived:
        return found
    kept = [source for source in found.sources if source not in left_out]
    note = (
        f"Used only the ground truth in {where}: {count(len(kept), 'image')}, such as "
        f"{kept[0].name}. Left out {count(len(derived), 'LR image')} or other versions: "
        f"{few(derived, 3)}. "
        f"In prepare and evaluate, --include and --exclude choose; {_TAKE_ALL}."
    )
    return replace(found, sources=kept, warnings=[*found.warnings, note])


def _without_figures(found: FoundSources, where: str) -> FoundSources:
    figures = dict.fromkeys(filter(is_drawn_by_us, found.sources))
    if len(figures) in (0, len(found.sources)):
        return found
    note = f"Left out what srdata itself drew in {where}: {few([each.name for each in figures])}."
    kept = [source for source in found.sources if source not in figures]
    return replace(found, sources=kept, warnings=[*found.warnings, note])


def _choices(versions: list[list[Source]]) -> list[str]:
    names = [[source.name for source in each] for each in versions]
    return [
        f"{option_for(own, [name for each in names if each is not own for name in each])} for "
        f"{count(len(own), 'image')} such as {own[0]}"
        for own in names
    ]


@dataclass
class TruthVerdict:
    """What was found out about a set of images."""

    derived: set[Source] = field(default_factory=set)  #: LR images and results.
    #: Patterns that show the same pictures, of which any could be the truth.
    versions: list[list[Source]] = field(default_factory=list)


def find_truth(sources: Sequence[Source], decoder: Decoder, scale: float | None) -> TruthVerdict:
    """Find the derived images. Of ground truth stored for each scale, prefer that for ``scale``."""
    search = _Search(sources, decoder)
    search.among_extensions()
    for tag in sorted(TRUTH_TAGS & {each.role for each in search.words}):
        search.beside([at for at in search.left() if search.words[at].role == tag])
    search.keep_to_scale(scale)
    search.among_extensions()
    for word in search.common_words():
        if not search.versions():
            search.beside([at for at in search.left() if word in search.words[at].all])
    versions = [[sources[at] for at in each] for each in search.versions()]
    return TruthVerdict({sources[at] for at in search.derived}, versions)


class _Difference(NamedTuple):
    """How an image's name differs from that of its likely original. Numbers do not count."""

    own: frozenset[str]  #: The words that only the image has.
    originals: frozenset[str]  #: Those that only the original has.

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


class _Search:
    """The state of one search. Images are known by their places in ``sources``."""

    def __init__(self, sources: Sequence[Source], decoder: Decoder) -> None:
        self._sources, self._decoder = sources, decoder
        self._names = paths_with_folders(sources)
        self.words = list(map(PathWords.of, self._names))
        self._pixels = lru_cache(maxsize=_SAMPLES + 1)(self._decode)
        self._rivals: list[tuple[list[int], list[int]]] = []
        self._originals: set[int] = set()  # Those from which others were found to be made.
        self._may_be_edits = True  # No rival has another size or a tag.
        self._compared: set[frozenset[int]] = set()
        self._misses, self._extended_among = 0, 0
        self._scales = [each.scales for each in self.words]  # Its own, and those of its LR images.
        self.derived: set[int] = set()
        if any(HR_TAGS.intersection(each.folders) for each in self.words):
            self._derive_folders(LR_TAGS)  # Beside a folder called HR, these need no comparison.

    def left(self) -> list[int]:
        return [at for at in range(len(self.words)) if at not in self.derived]

    def versions(self) -> list[list[int]]:
        """Return the patterns that rival each other, and that nothing else has accounted for."""
        live = [both for both in self._rivals if not self.derived.intersection(both[0] + both[1])]
        patterns: list[list[int]] = []
        for pattern in (each for both in live for each in both):
            if not any(set(pattern) & set(earlier) for earlier in patterns):
                patterns.append(sorted(set(pattern)))
        twins = sum(map(len, patterns))
        are_few = twins < min(2 * _MOST_EDITS, _EDITED_SHARE * len(self.words))
        return [] if are_few and self._may_be_edits else patterns

    def among_extensions(self) -> None:
        """Look at the names that have all the words of another, and more."""
        places = self.left()
        if len(places) != self._extended_among:
            self._extended_among, names = len(places), [self._names[at] for at in places]
            self._judge(relate(names, names, [all_words]), places, places)

    def beside(self, originals: list[int]) -> None:
        """Look at the names that share a key with one of the ``originals``."""
        others = sorted(set(self.left()) - set(originals))
        if originals and others:
            ours, theirs = ([self._names[at] for at in each] for each in (originals, others))
            self._judge(relate(ours, theirs, [all_words, stem_words]), originals, others)

    def common_words(self) -> list[str]:
        """Return the words that many names have and others lack. A number must stand by itself."""
        places, times = self.left(), Counter[str]()
        for at in places:
            whole = _WHOLE_NUMBER.findall(self._names[at])
            times.update(w for w in set(self.words[at].all) if not w.isdigit() or w in whole)
        common = [w for w, n in times.items() if len(places) / 20 <= n < len(places)]
        common = [w for w in common if times[w] > 1 or len(places) == 2 or is_tag(w)]
        return sorted(common, key=lambda w: (not is_tag(w), -times[w], w))[:_MOST_WORDS]

    def keep_to_scale(self, scale: float | None) -> None:
        """Where a set has its ground truth once for each scale, leave out that for the others."""
        kinds = defaultdict(list)
        for at in self.left():
            if self.words[at].role in TRUTH_TAGS and self._scales[at]:
                words = (word for word in self.words[at].all if not is_scale(word))
                kinds[tuple(word for word in words if not word.isdigit())].append(at)
        for places in kinds.values():
            if any(scale in self._scales[at] for at in places):
                self.derived.update(at for at in places if scale not in self._scales[at])

    def _judge(self, patterns: list[list[Link]], originals: list[int], others: list[int]) -> None:
        """Compare a few pictures of each pattern, those with a tag first."""
        enough = min(3, len(originals) / 2)  # A rarer pattern without any tag is a coincidence.
        each = [[self._oriented(originals[a], others[b]) for a, b in links] for links in patterns]
        tagged, rest = list[list[Link]](), list[list[Link]]()
        for links in each:
            if self._difference(links[0]).tagged:
                tagged.append(links)
            elif len(links) >= enough:
                rest.append(links)
        tagged.sort(key=lambda links: not self._difference(links[0]).own & DERIVED_TAGS)
        for links in tagged + rest:
            if frozenset(links[0]) in self._compared:
                continue
            if self._misses >= _MOST_MISSES and not self._difference(links[0]).named_as_derived:
                continue
            self._compared.add(frozenset(links[0]))
            self._record(links, *self._by_majority(links))

    def _record(self, links: list[Link], finding: str | None, like: Likeness) -> None:
        originals, others = [link.original for link in links], [link.other for link in links]
        difference = self._difference(links[0])
        if finding == "derived":
            self.derived.update(others)
            self._originals.update(originals)
            self._derive_folders(difference.own & DERIVED_TAGS)
            for original, other in links:
                if self.words[other].role in DERIVED_TAGS and not self.words[original].scales:
                    self._scales[original] = self._scales[original] | self.words[other].scales
        elif finding:
            # Sharpness says nothing of which is the truth, since noise and rain add to it.
            rivals = sorted([originals, others], key=lambda places: self._names[places[0]])
            if like.larger or any(map(is_method, difference.originals)):
                rivals = [others, originals]
            elif like.smaller or difference.tagged:
                rivals = [originals, others]
            self._may_be_edits &= not (like.larger or like.smaller or difference.tagged)
            self._rivals.append((rivals[0], rivals[1]))

    def _derive_folders(self, tags: frozenset[str]) -> None:
        """Leave out all of the folders with these tags, since some images may have no original."""
        for at, each in enumerate(self.words if tags else ()):
            if tags.intersection(each.folders) and each.role in DERIVED_TAGS:
                self.derived.add(at)

    def _oriented(self, first: int, second: int) -> Link:
        """Put the likelier original first: by its tag, or as the name that the other extends."""
        difference = self._difference(Link(first, second))
        ours = (
            self.words[first].role_rank,
            bool(difference.originals),
            bool(self.words[first].scales),
        )
        theirs = self.words[second].role_rank, bool(difference.own), bool(self.words[second].scales)
        return Link(first, second) if ours <= theirs else Link(second, first)

    def _difference(self, link: Link) -> _Difference:
        original, other = (self._names[at] for at in link)
        own, originals = (
            frozenset(word for word in words if not word.isdigit())
            for words in (own_words(other, original), own_words(original, other))
        )
        return _Difference(own, originals)

    def _by_majority(self, links: list[Link]) -> tuple[str | None, Likeness]:
        """Return the commonest ``_finding`` of a few links, and the likeness of one such."""
        findings, likes, decoded = [], {}, False
        for link in links[:: math.ceil(len(links) / _SAMPLES)]:
            like = self._compare(link)
            decoded |= like is not None
            findings.append(like and self._finding(link, like))
            likes[findings[-1]] = like or Likeness(False)
            if findings.count(findings[-1]) > _SAMPLES // 2:
                break
        usual = max(findings, key=findings.count)
        self._misses = 0 if usual else self._misses + decoded
        return usual, likes[usual]

    def _compare(self, link: Link) -> Likeness | None:
        """Return None where the headers show that the pictures need not be decoded."""
        original, other = (self._sources[at] for at in link)
        try:
            size, its_size = (self._decoder.header(source).size for source in (original, other))
            # Names that differ only in numbers or endings, at one size, are frames or formats.
            first, second = (self.words[at].all for at in link)
            same_words = not any(self._difference(link)) and len(first) == len(second)
            if not could_be_same(size, its_size) or (size == its_size and same_words):
                return None
            ours, theirs = self._pixels(other), self._pixels(original)
            if size == its_size and is_mask(ours) != is_mask(theirs):
                # A mask that goes with the truth is no picture of the set either.
                ranks = [self.words[at].role_rank for at in link]
                return Likeness(is_mask(ours) and ranks[0] == 0 < ranks[1])
            return likeness(ours, theirs)
        except BadSource:  # It is reported later, when it is read for use.
            return None

    def _decode(self, source: Source) -> Array:
        return to_grey_or_rgb(self._decoder.read(source).flattened().pixels)

    def _finding(self, link: Link, like: Likeness) -> str | None:
        """Return "derived", "ambiguous", or None for a picture of its own, a copy or an edit."""
        if not like.same:
            return None
        (original, other), difference = (self.words[at] for at in link), self._difference(link)
        resized = like.smaller or like.larger
        extends = bool(difference.own) and not difference.originals
        altered = like.sharper or like.paler or like.stronger or like.marred
        adds_scale = bool(other.scales) and not original.scales
        if original.role_rank == other.role_rank and not (extends or adds_scale):
            return "ambiguous" if difference.tagged or resized or like.softer or altered else None
        if original.role in TRUTH_TAGS:
            if like.larger:
                return "ambiguous"
            return "derived" if difference.tagged or like.smaller or like.softer else None
        if not (resized or like.softer or difference.named_as_derived):
            # A name that extends another is often an edit, which is seldom noisier or paler.
            is_spoilt = like.noisier or like.paler or like.marred
            return "ambiguous" if (is_spoilt if extends else altered) else None
        is_known = difference.tagged or link.original in self._originals
        if not (resized or like.blurred or is_known):
            return "ambiguous"  # A clean picture, too, is softer than its noisy version.
        original_is_derived = original.role in DERIVED_TAGS or any(
            map(is_scale, difference.originals)
        )
        return "ambiguous" if like.larger or original_is_derived else "derived"
