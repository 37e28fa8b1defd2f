"""``--include`` and ``--exclude``: choosing sources by shell patterns."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeAlias

from srdata.base.validation import as_list
from srdata.errors import OptionError, SRDataError
from srdata.formats.source import Source, file_and_frame
from srdata.sources.find import FoundSources

Patterns: TypeAlias = str | Iterable[str]


@dataclass(frozen=True)
class Filter:
    """Shell patterns. Each may match any whole parts of a source's path, ignoring case."""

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

    def applied(self, found: FoundSources, where: str, also: Sequence[Source] = ()) -> FoundSources:
        """Return the chosen sources. An ``exclude`` may be meant for those ``also`` given."""
        if not self:
            return found
        hits = {p: set(matching(p, found.sources)) for p in self.include + self.exclude}
        wanted = set().union(*(hits[p] for p in self.include)) if self.include else None
        unwanted = set().union(*(hits[p] for p in self.exclude))
        dropped = {lr for p in self.exclude for lr in matching(p, list(found.partners.values()))}
        unwanted |= {hr for hr, lr in found.partners.items() if lr in dropped}
        sources = [
            s for s in found.sources if s not in unwanted and (wanted is None or s in wanted)
        ]
        if not sources:
            raise SRDataError(
                f"--include and --exclude leave no image of {where}. Patterns are matched with "
                f"paths inside it, such as {found.sources[0].name}."
            )
        unmatched = [f"{p!r} matches no image of {where}." for p in self.include if not hits[p]]
        unmatched += [
            f"--exclude {p!r} matches no image of {where}, so it leaves nothing out."
            for p in self.exclude
            if not (hits[p] or matching(p, [*also, *found.partners.values()]))
        ]
        return replace(found, sources=sources, warnings=found.warnings + unmatched)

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
    return list(compress(sources, matches(pattern, [source.name for source in sources])))


def matches(pattern: str, names: Sequence[str]) -> list[bool]:
    plain = unicodedata.normalize("NFC", pattern).replace("\\", "/").replace("**/", "*")
    plain = plain.removeprefix("./").strip("/")
    regex = re.compile(fnmatch.translate(f"*/{plain}/*"), re.IGNORECASE)
    return [bool(regex.match(f"/{unicodedata.normalize('NFC', name)}/")) for name in names]
