"""Numbers and lists as messages give them."""

import re
from collections.abc import Iterable, Sequence

# Controls, line separators, marks that reverse the direction of text, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Return ``text`` as one line that cannot act on a terminal: a newline becomes ``\\n``."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def few(items: Sequence[object], limit: int = 5) -> str:
    """Join the first few ``items`` and count the rest."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(printable, items[:limit])) + more


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"\n  {printable(line)}" for line in lines)


def format_bytes(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"
