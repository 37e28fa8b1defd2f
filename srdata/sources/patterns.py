"""Relating names by what they share: ``rain-7`` to ``norain-7``, or ``X4/0007x4`` to ``0007``.

What varies among a set of originals is each one's *key*. Another name that holds a key may be a
version of that original. Such names fall into *patterns*, by what they have around the key. The
same patterns find the ground truth in a mixed folder, pair LR images, and match results. Names
only suggest, so callers confirm a pattern by its pictures.
"""

import operator
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from srdata.formats.source import split_name
from srdata.sources.filters import matches
from srdata.sources.name_tags import PathWords, untagged

Words: TypeAlias = tuple[str, ...]
#: A way to take a name apart.
Splitter: TypeAlias = Callable[[str], Words]

_KEY, _NUMBER = "*", "#"
_LEVEL = re.compile(r"[^\W\d]-?(\d+)")
_OWNER = ""  # In a tree of keys, this leads to the original whose key ends there.


def _whole_name(name: str) -> Words:
    return (name,)


def _without_ending(name: str) -> Words:
    return (unicodedata.normalize("NFC", split_name(name)[0]).casefold(),)


def all_words(name: str) -> Words:
    return PathWords.of(name).all


def untagged_words(name: str) -> Words:
    return untagged(PathWords.of(name).all)


def stem_words(name: str) -> Words:
    return untagged(PathWords.of(name).stem)


def stem_pieces(name: str) -> Words:
    """Split only at punctuation and scales, for a tool that changed a name's case."""
    stem = _without_ending(name)[0].rpartition("/")[2]
    return untagged(tuple(filter(None, re.split(r"[\W_]|(?=x\d)", stem))))


#: From the strictest to the loosest.
SPLITTERS = (_whole_name, _without_ending, untagged_words, stem_words, stem_pieces)


class Link(NamedTuple):
    """The places of an original, and of a name that may be a version of it."""

    original: int
    other: int


def relate(
    originals: Sequence[str], others: Sequence[str], splitters: Sequence[Splitter] = SPLITTERS
) -> list[list[Link]]:
    """Return the links of each pattern, starting with the pattern that has the most.

    Each of ``others`` has at most one link. If ``others`` is ``originals``, none is linked to
    itself.
    """
    patterns: list[list[Link]] = []
    left = list(range(len(others)))
    for split in splitters:
        found = _patterns(originals, others, left, split) if left else []
        linked = {link.other for pattern in found for link in pattern}
        patterns += found
        left = [place for place in left if place not in linked]
    return sorted(patterns, key=len, reverse=True)


def _patterns(
    originals: Sequence[str], others: Sequence[str], places: list[int], split: Splitter
) -> list[list[Link]]:
    """Link each name at ``places`` in whichever way accounts for the most originals."""
    keys, shared = _keys(originals, split)
    tree, times = dict[str, Any](), Counter(keys)
    for place, key in enumerate(keys):
        if key and times[key] == 1:
            reduce(lambda node, word: node.setdefault(word, {}), key, tree)[_OWNER] = place
    ways, covered = {}, defaultdict(set)
    for place in places:
        whole = split(others[place])
        for words in dict.fromkeys([_without(whole, shared), whole]):  # A key may be a shared word.
            ways[place] = [
                (_shape(others[place], words, taken, split), owner)
                for owner, taken in _keys_in(words, tree)
                if others is not originals or owner != place
            ]
            if ways[place]:
                break
        for shape, owner in ways[place]:
            covered[shape].add(owner)
    patterns = defaultdict(list)
    for place, found in ways.items():
        if found:  # In a tie, the key that comes first wins.
            shape, owner = max(found, key=lambda way: (len(covered[way[0]]), len(keys[way[1]])))
            patterns[shape].append(Link(owner, place))
    return list(patterns.values())


def _keys(originals: Sequence[str], split: Splitter) -> tuple[list[Words], Counter[str]]:
    """Return what varies in each name, and the words that they all share."""
    each = list(map(split, originals))
    shared = reduce(operator.and_, map(Counter, each)) if len(each) > 1 else Counter()
    keys = [_without(words, shared) for words in each]
    tells_apart = all(keys) and len(set(keys)) == len(set(each))  # Not so for 1/im2 and 2/im1.
    return (keys, shared) if tells_apart else (each, Counter())


def _without(words: Words, shared: Counter[str]) -> Words:
    """Remove the ``shared`` words, from the end, which is where tags mostly stand."""
    if not shared:
        return words
    backwards = list(reversed(words))
    for word in shared.elements():
        if word in backwards:
            backwards.remove(word)
    return tuple(reversed(backwards))


def _keys_in(words: Words, tree: dict[str, Any], taken: tuple[int, ...] = ()) -> Iterator[Any]:
    """Yield the owner of each key whose words come in order in ``words``, and their places."""
    if _OWNER in tree:
        yield tree[_OWNER], taken
    start = taken[-1] + 1 if taken else 0
    for word in dict.fromkeys(words[start:]):
        if word in tree:
            yield from _keys_in(words, tree[word], (*taken, words.index(word, start)))


def _shape(name: str, words: Words, taken: tuple[int, ...], split: Splitter) -> tuple[Words, ...]:
    """Return what a name has around its key, with any number alike, and the tags that it has."""
    shape: list[str] = []
    for place, word in enumerate(words):
        word = _KEY if place in taken else _NUMBER if word.isdigit() else word
        if word not in (_KEY, _NUMBER) or shape[-1:] != [word]:
            shape.append(word)
    if split in SPLITTERS[:2]:
        return (tuple(shape),)
    # A number in a folder's name, as in noisy25, tells kinds apart unless it is part of the key.
    levels = {str(int(number)) for number in _LEVEL.findall(name.rpartition("/")[0])}
    return (
        tuple(shape),
        PathWords.of(name).tags,
        tuple(sorted(levels - {words[at] for at in taken})),
    )


def own_words(name: str, other: str) -> Counter[str]:
    """Return the words that ``name`` has and ``other`` lacks."""
    return Counter(all_words(name)) - Counter(all_words(other))


def option_for(names: Sequence[str], others: Sequence[str]) -> str:
    """Return the options that take the ``names`` and none of the ``others``."""
    pattern = glob_for(names, others)
    if any(matches(pattern, others)):
        return f"--include '{pattern}' --exclude '{glob_for(others, names)}'"
    return f"--include '{pattern}'"


def glob_for(names: Sequence[str], others: Sequence[str]) -> str:
    """Return a pattern that matches the ``names`` and, if it can, none of the ``others``."""
    folders = [name.split("/")[:-1] for name in names]
    files = [name.rpartition("/")[2] for name in names]
    start = re.sub(r"[^\W_]+\Z" if len(set(files)) > 1 else r"\Z", "", _common_start(files))
    end = _common_start([file[len(start) :][::-1] for file in files])[::-1]
    bare_end = re.sub(r"\A[^\W_]+", "", end)  # Its first letters may be the end of a key.
    shared_start = _common_start(files).rstrip("0123456789")
    globs = [f"{_literal(part)}/*" for part in folders[0] if all(part in f for f in folders)]
    globs += [f"*{_literal(bare_end)}"] if bare_end else []
    globs += [f"{_literal(shared_start)}*", f"{_literal(start)}*{_literal(end)}"]
    punctuation = re.sub(r"[^\W_]+", "*", _literal(min(files, key=len)))  # As in *_*.*
    likely = [*globs, punctuation] if all(matches(punctuation, names)) else globs
    return next((glob for glob in likely if not any(matches(glob, others))), globs[-1])


def _common_start(texts: Sequence[str]) -> str:
    columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in columns)


def _literal(text: str) -> str:
    """Return a pattern for ``text`` that can stand between single quotes."""
    return re.sub(r"[*?\[']", "?", text)
