"""Grouping the images whose names suggest that they are versions of one picture."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from srdata.images.names import Words, is_tag, split_name, untagged
from srdata.images.source import Source

_MOST_VERSIONS = 12  # More images with one beginning are a series.
_ENDING = re.compile(r"(.+)[_\-. ]([^_\-. ]+)")


def telling_paths(sources: Sequence[Source]) -> list[str]:
    """The names from a list of absolute paths have lost their folders, so put those back."""
    folders = {os.path.dirname(source.path) for source in sources}
    if len(folders) < 2 or any("/" in source.name for source in sources):
        return [source.name for source in sources]
    paths = [source.path.split(os.sep) for source in sources]
    shared = sum(
        1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    )
    return ["/".join(path[shared:]) for path in paths]


def group_families(paths: list[str], words: list[Words]) -> list[list[int]]:
    """Group the images whose stems, less their tags, are the same or extend another's."""
    folders = [path.rpartition("/")[0] for path in paths]
    # An image that is called just HR.png goes by its folder.
    cores = [untagged(each.stem) or (f"{at}/",) for each, at in zip(words, folders, strict=True)]
    known, beginnings = set(cores), _beginnings(paths)
    families = defaultdict(list)
    for place, (core, folder) in enumerate(zip(cores, folders, strict=True)):
        tagged = any(map(is_tag, words[place].all))
        parts = (part for part in [(f"{folder}/",), *_shorter(core, tagged)] if part in known)
        # Where a stem has tags, they are the ending that sets it apart.
        beginning = beginnings.get(place) if core == words[place].stem else None
        families[next(parts, beginning or core)].append(place)
    return list(families.values())


def _shorter(core: tuple[str, ...], tagged: bool) -> Iterator[tuple[str, ...]]:
    for length in range(1, len(core)):
        for part, rest in ((core[:length], core[length:]), (core[-length:], core[:-length])):
            if tagged or not all(map(str.isdigit, rest)):  # cat_2 is just another cat.
                yield part


def _beginnings(paths: list[str]) -> dict[int, tuple[str, ...]]:
    """Return what is left of the stems that come with several endings, as in _big and _small."""
    stems = (split_name(path.rpartition("/")[2])[0] for path in paths)
    parts = {
        n: found.groups() for n, stem in enumerate(stems) if (found := _ENDING.fullmatch(stem))
    }
    different = set(parts.values())
    versions, uses = Counter(b for b, _ in different), Counter(e for _, e in different)
    return {
        place: untagged(Words.of(f"{beginning}.").stem)
        for place, (beginning, ending) in parts.items()
        if 1 < versions[beginning] <= _MOST_VERSIONS and uses[ending] > 1
    }
