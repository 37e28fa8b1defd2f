"""Choosing the images to use: by the user's patterns, or else by finding the ground truth."""

import fnmatch
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeAlias

from srdata.base.messages import count, few
from srdata.base.validation import as_list
from srdata.errors import OptionError, SRDataError
from srdata.formats.read import Decoder
from srdata.formats.source import Source, file_and_frame
from srdata.sources.find import Found
from srdata.sources.ground_truth import Verdict, find_truth

Patterns: TypeAlias = str | Iterable[str]

_TAKE_ALL = "--include '*' takes everything"


@dataclass(frozen=True)
class Filter:
    """Shell patterns. Each may match a file's name, a folder's, or a run of them, in any case."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, include: Patterns | None, exclude: Patterns | None) -> "Filter":
        return cls(_patterns("--include", include), _patterns("--exclude", exclude))

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    @property
    def takes_everything(self) -> bool:
        return any(not pattern.strip("*/") for pattern in self.include)

    def applied(self, found: Found, where: str) -> Found:
        if not self:
            return found
        hits = {p: set(matching(p, found.sources)) for p in self.include + self.exclude}
        wanted = set().union(*(hits[p] for p in self.include)) if self.include else None
        unwanted = set().union(*(hits[p] for p in self.exclude))
        sources = [
            s for s in found.sources if s not in unwanted and (wanted is None or s in wanted)
        ]
        if not sources:
            raise SRDataError(
                f"--include and --exclude leave no image of {where}. Patterns are matched with "
                f"paths inside it, such as {found.sources[0].name}."
            )
        idle = [f"{p!r} matches no image of {where}." for p in self.include if not hits[p]]
        return replace(found, sources=sources, warnings=found.warnings + idle)

    def of_files(self) -> "Filter":
        """Return the filter in which the name of a frame, as in a[3].tif, stands for its file."""
        return replace(self, include=tuple(file_and_frame(name)[0] for name in self.include))

    def frames_among(self, sources: list[Source], where: str) -> list[Source]:
        """Return the frames that ``include`` names, or all if it names none."""
        if self.of_files() == self:
            return sources
        kept: set[Source] = set()
        files = [replace(source, name=file_and_frame(source.name)[0]) for source in sources]
        for pattern in self.include:
            if file_and_frame(pattern)[1] is not None:
                kept.update(matching(pattern.replace("[", "[[]"), sources))
            else:
                taken = set(matching(pattern, files))
                kept.update(s for s, file in zip(sources, files, strict=True) if file in taken)
        if not kept:
            raise SRDataError(f"--include names no frame of {where}, such as {sources[-1].name}.")
        return [source for source in sources if source in kept]


def _patterns(flag: str, given: Patterns | None) -> tuple[str, ...]:
    patterns = () if given is None else tuple(as_list(given))
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise OptionError(f"{flag} takes patterns such as '*_HR.png', not {given!r}.")
    return patterns


def matching(pattern: str, sources: Sequence[Source]) -> list[Source]:
    plain = unicodedata.normalize("NFC", pattern).replace("\\", "/").replace("**/", "*")
    plain = plain.removeprefix("./").strip("/")
    regex = re.compile(fnmatch.translate(f"*/{plain}/*"), re.IGNORECASE)
    return [s for s in sources if regex.match(f"/{unicodedata.normalize('NFC', s.name)}/")]


def ground_truth(
    found: Found, where: str, chosen: Filter, decoder: Decoder, scale: int | None
) -> Found:
    """Return ``found`` less its LR images and results, unless ``--include`` has named them."""
    if chosen.takes_everything:
        return found
    verdict = Verdict()
    for sources in found.by_root():
        each = find_truth(sources, decoder, scale)
        verdict.made |= each.made
        verdict.rivals += each.rivals
    made = [source.name for source in found.sources if source in verdict.made]
    if chosen.include:
        if not (copies := made + [rival.name for _, rival in verdict.rivals]):
            return found
        note = (
            f"--include takes images of {where} that look made from others that it takes, such as "
            f"{few(copies, 3)}. They count as ground truth."
        )
        return replace(found, warnings=[*found.warnings, note])
    if verdict.rivals:
        first, second = (source.name for source in verdict.rivals[0])
        raise SRDataError(
            f"{where} holds several versions of its pictures, such as {first} and {second}, and "
            "it is not plain which is the ground truth. Give the folder that holds it alone, or "
            f"choose in prepare or evaluate, as in --include '{_pattern_for(first, second)}'. "
            f"{_TAKE_ALL}."
        )
    if not made:
        return found
    kept = [source for source in found.sources if source not in verdict.made]
    note = (
        f"Used only the ground truth in {where}: {count(len(kept), 'image')}, such as "
        f"{kept[0].name}. Left out {count(len(made), 'LR image')} or other versions: "
        f"{few(made, 3)}. "
        f"In prepare and evaluate, --include and --exclude choose; {_TAKE_ALL}."
    )
    return replace(found, sources=kept, warnings=[*found.warnings, note])


def _pattern_for(name: str, other: str) -> str:
    """Return a pattern that is likely to take the images like ``name`` and none like ``other``."""
    (*folders, file), (*other_folders, other_file) = name.split("/"), other.split("/")
    if own := [folder for folder in folders if folder not in other_folders]:
        return f"{own[0]}/*"
    pieces, other_pieces = (re.split(r"(?=[_\-. ])", name) for name in (file, other_file))
    shared = sum(1 for _ in takewhile(bool, map(operator.eq, pieces, other_pieces)))
    return "*" + "".join(pieces[shared:]) if shared else file
