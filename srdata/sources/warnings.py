"""Reading sources, and telling the user what is wrong or odd about them."""

from collections import defaultdict
from collections.abc import Iterable

from srdata.base.messages import bullets, few, warn
from srdata.errors import SRDataError
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source, once_for_each_file
from srdata.sources.find import FoundSources


def require_readable(found: FoundSources, path: str, decoder: Decoder) -> list[Source]:
    """Return the images found in ``path``, or name every one whose header cannot be read."""
    bad = []
    for source in found.sources:
        try:
            decoder.header(source)
        except BadSource as error:
            bad.append(str(error))
    if bad:
        raise SRDataError(
            f"{path} has images that cannot be read:{bullets(once_for_each_file(bad))}"
        )
    for message in found.warnings:
        warn(message)
    return found.sources


class Notes:
    """Collects notes on sources. When a ``with`` block ends, it warns once for each new note."""

    def __init__(self) -> None:
        self._warned: dict[tuple[str, str], bool] = {}

    def add(self, name: str, notes: Iterable[str]) -> None:
        for note in notes:
            self._warned.setdefault((name, note), False)

    def __enter__(self) -> "Notes":
        return self

    def __exit__(self, *error: object) -> None:
        """Skip the notes that an earlier block gave, as when a source is read at each scale."""
        fresh = [item for item, warned in self._warned.items() if not warned]
        self._warned = dict.fromkeys(self._warned, True)
        for message in summarise_notes(fresh):
            warn(message)


def summarise_notes(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Turn (source, note) into one warning for each different note."""
    names = defaultdict(list)
    for name, note in notes:
        names[note].append(name)
    return [f"{few(once_for_each_file(sources), 10)}: {note}" for note, sources in names.items()]
