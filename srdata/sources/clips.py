"""Which sources are the frames of one clip, and in what order. Their names alone tell.

Names that differ only in one number, in one folder, are a clip, and that number counts its frames.
So are the frames of one file. A *shot* is a part of a clip that has no gap or cut in it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from srdata.formats.source import file_and_frame, split_name

_NUMBER = re.compile(r"(?<![~\d])(\d+)")  # As in a~2.png, that of a repeated name is not a frame's.
# What stands before the numbers of a frame, and of a tile or a camera, as in 0001_s002.png.
_OF_A_FRAME = re.compile(r"\A\Z|(\A|[^a-z])(frame|f|im|img)[_-]?\Z", re.IGNORECASE)
_OF_A_VIEW = re.compile(r"[_-]?(s|tile|patch|crop|cam|camera)[_-]?", re.IGNORECASE)
_TILE = re.compile(r"_s\d{3}(?![^/.])")  # As BasicSR names the overlapping tiles of a picture.


class Frame(NamedTuple):
    clip: str  #: A name that no other clip has.
    number: int


class Shot(NamedTuple):
    clip: str
    places: list[int]  #: Those of its frames among the names, in order.


def frames_named(names: Sequence[str]) -> list[Frame]:
    """Of several numbers in a name, the last that varies in its folder is the frame's.

    That of a tile or a camera is passed over for an earlier one that looks like a frame's.
    """
    alike = defaultdict(list)
    for place, name in enumerate(names):
        folder, _, base = name.rpartition("/")
        parts = _NUMBER.split(base)
        alike[folder, tuple(parts[::2])].append((place, parts))
    found: dict[int, tuple[tuple[str, str, str], int]] = {}
    for (folder, words), members in alike.items():
        numbers = range(2 * len(words) - 3, 0, -2)
        varying = [at for at in numbers if len({parts[at] for _, parts in members}) > 1]
        at = varying[0] if varying else -1
        if varying and _OF_A_VIEW.fullmatch(words[at // 2]):
            at = next((each for each in varying if _OF_A_FRAME.search(words[each // 2])), at)
        for place, parts in members:
            before, after = (
                ("".join(parts[:at]), "".join(parts[at + 1 :])) if at > 0 else ("".join(parts), "")
            )
            found[place] = (folder, before, after), int(parts[at]) if at > 0 else 0
    labels = _labels(list(dict.fromkeys(key for key, _ in found.values())))
    return [Frame(labels[found[place][0]], found[place][1]) for place in range(len(names))]


def _labels(clips: list[tuple[str, str, str]]) -> dict[tuple[str, str, str], str]:
    """Call each clip by its file or folder, or else by what comes before and after its numbers."""
    in_folder, labels = Counter(folder for folder, _, _ in clips), {}
    for folder, before, after in clips:
        start = f"{folder}/{before}" if folder else before
        file, frame = file_and_frame(f"{start}0{after}")
        if frame is not None or not after:
            label = start if frame is None else file
        else:
            label = folder if folder and in_folder[folder] == 1 else f"{start}#{after}"
        labels[folder, before, after] = label
    return labels


def clip_order(frames: Sequence[Frame]) -> list[int]:
    """Return the places of ``frames`` with each clip's together, in the order of their numbers."""
    ranks = {clip: rank for rank, clip in enumerate(dict.fromkeys(frame.clip for frame in frames))}
    return sorted(range(len(frames)), key=lambda at: (ranks[frames[at].clip], frames[at].number))


def find_shots(
    names: Sequence[str], sizes: Sequence[Hashable], cuts: Sequence[bool] = ()
) -> list[Shot]:
    """A shot ends at a gap in the numbers, a change of size, or before a frame that ``cuts``."""
    frames, shots, last = frames_named(names), list[Shot](), -1
    for place in clip_order(frames):
        clip, number = frames[place]
        follows = last >= 0 and frames[last] == (clip, number - 1) and sizes[last] == sizes[place]
        if not follows or (cuts and cuts[place]):
            shots.append(Shot(clip, []))
        shots[-1].places.append(last := place)
    return shots


def too_short(shots: Sequence[Shot], names: Sequence[str], length: int) -> list[str]:
    """Name the shots of under ``length`` frames: by their clip, or else by their first frame."""
    parts = Counter(shot.clip for shot in shots)
    short = (shot for shot in shots if len(shot.places) < length)
    return [shot.clip if parts[shot.clip] == 1 else names[shot.places[0]] for shot in short]


def without_tile(name: str) -> str:
    """Return the name of the picture or clip that ``name`` is a tile of, or else itself."""
    return _TILE.sub("", name)


def unique_names(names: Sequence[str], origins: Sequence[Hashable] = ()) -> list[str]:
    """Number the repeats of a name, as in a~2.png.

    Given the folder or file that each name comes from, all the frames of a clip get one number.
    Otherwise those of a longer clip would seem to carry on a shorter one of the same name.
    """
    if len(set(names)) == len(names):
        return list(names)
    by_origin, seen = defaultdict(list), Counter[Hashable]()
    for place, (name, origin) in enumerate(zip(names, origins or range(len(names)), strict=True)):
        seen[origin, name] += 1
        by_origin[origin, seen[origin, name]].append(place)
    clips = defaultdict(list)
    for origin, places in by_origin.items():
        for place, frame in zip(places, frames_named([names[at] for at in places]), strict=True):
            clips[origin, frame.clip].append(place)
    unique, taken, repeats = list(names), set[str](), Counter[str]()
    for places in clips.values():
        while not taken.isdisjoint(unique[place] for place in places):
            repeats[first := names[places[0]]] += 1
            for place in places:
                unique[place] = _numbered(names[place], repeats[first] + 1)
        taken.update(unique[place] for place in places)
    return unique


def _numbered(name: str, number: int) -> str:
    file, frame = file_and_frame(name)
    stem, suffix = split_name(file)
    return f"{stem}~{number}{'' if frame is None else f'[{frame}]'}{suffix}"
