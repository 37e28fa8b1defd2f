"""``download``: fetching whatever a set's copy lacks, one run at a time."""

import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from srdata.base.atomic import Stage, staged
from srdata.base.messages import count, few, warn
from srdata.base.parallel import Progress
from srdata.base.validation import as_list
from srdata.downloads import catalogue, fetch
from srdata.downloads.cache import Copy
from srdata.downloads.catalogue import File
from srdata.errors import BusyError, OptionError, SRDataError

_POLL_SECONDS = 0.5  # How often a waiting run tries another run's lock.


@dataclass(frozen=True)
class ImageSet:
    """A published set. ``path`` is its folder or zip here, or None unless the whole set is here.

    ``size`` is in bytes, and ``fetched`` counts the files that this call downloaded.
    """

    name: str
    images: int
    size: int
    path: str | None
    fetched: int = field(repr=False)
    use: str = field(repr=False)
    citation: str = field(repr=False)
    terms: str = field(repr=False)


def download(
    names: str | Iterable[str] | None = None,
    *,
    mirror: str | None = None,
    progress: Progress | None = None,
) -> list[ImageSet]:
    """Fetch published sets, so that their names work in place of folders.

    Fetching needs the ``download`` extra. Sets go to ``SRDATA_HOME``, or else to the user's cache.
    Only what is lacking is fetched, so a script may call ``download(["T91", "Set5"])`` at every
    start.

    Args:
        names: One set's name, or several. With none, all the sets are listed and nothing is
            fetched.
        mirror: A server that has ``<set>/<file>``, to use in place of the public addresses.
        progress: Called as ``progress(done, total)``, in bytes. It starts again for each set.

    Returns:
        A record for each set, with its ``path``, ``citation`` and ``terms``.

    Examples:
        >>> import srdata
        >>> images = {each.name: each.images for each in srdata.download()}
        >>> images["Set5"], images["Urban100"]
        (5, 100)
    """
    if mirror is not None:
        _require_address(mirror)
    if names is None:
        return [_describe(Copy(name), 0) for name in catalogue.SETS]
    copies = [Copy(name) for name in dict.fromkeys(map(_as_name, as_list(names)))]
    return [_describe(copy, _complete(copy, mirror, progress)) for copy in copies]


def _require_address(mirror: object) -> None:
    if not (isinstance(mirror, str) and re.fullmatch(r"(?i)https?://[^/\s?#][^\s?#]*", mirror)):
        raise OptionError(
            f"--mirror must be an address such as https://example.org/sets, not {mirror!r}. "
            "To use a folder of sets that is on this machine, set SRDATA_HOME to it."
        )


def _as_name(typed: object) -> str:
    name = catalogue.known_name(typed) if isinstance(typed, str) else None
    if name is None:
        raise OptionError(f"No set is called {typed!r}. Choose from {', '.join(catalogue.SETS)}.")
    return name


def _describe(copy: Copy, fetched: int) -> ImageSet:
    about = catalogue.SETS[copy.name]
    path = None if copy.lacking() else str(copy.archive or copy.folder)
    return ImageSet(copy.name, size=copy.size, path=path, fetched=fetched, **about._asdict())


def _complete(copy: Copy, mirror: str | None, progress: Progress | None) -> int:
    """Fetch the files that ``copy`` lacks, and return how many there were."""
    if not copy.lacking():
        copy.write_receipt()
        return 0
    with fetch.new_session() as session, _wait_for_lock(copy) as stage:
        lacking = copy.lacking()  # The run before this one may have fetched them.
        _fetch_all(copy, lacking, mirror, session, stage, progress)
        copy.write_receipt()
    return len(lacking)


@contextmanager
def _wait_for_lock(copy: Copy) -> Iterator[Stage]:
    """Wait until no other run is fetching this set, as when every rank of a job asks for it."""
    try:
        copy.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SRDataError(
            f"Cannot make the folder {copy.folder}: {error.strerror or error}. "
            "Set SRDATA_HOME to a folder that you can write in."
        ) from error
    with ExitStack() as stack:
        for look in itertools.count():
            try:
                stage = stack.enter_context(staged(copy.folder, resume=True))
                break
            except SRDataError as error:
                if not _is_held(error):
                    raise
            if look == 0:
                warn(f"Another run is downloading {copy.name}, so this one waits for it.")
            time.sleep(_POLL_SECONDS)
        yield stage


def _is_held(error: SRDataError) -> bool:
    # The other run may have removed its lock's file just as this one was opening it.
    just_released = isinstance(error.__cause__, FileNotFoundError)
    return just_released or isinstance(error, BusyError)


def _fetch_all(
    copy: Copy,
    lacking: list[File],
    mirror: str | None,
    session: Any,
    stage: Stage,
    progress: Progress | None,
) -> None:
    done, total = 0, sum(file.size for file in lacking)
    parts = [stage.folder / file.sha256 for file in lacking]
    stage.keep = any(map(fetch.size_of, parts))
    stage.require_space(total - sum(map(fetch.size_of, parts)))

    def arrived(size: int) -> None:
        if progress:
            progress(done + size, total)

    for place, (file, part) in enumerate(zip(lacking, parts, strict=True)):
        url = f"{mirror.rstrip('/')}/{quote(copy.name)}/{quote(file.name)}" if mirror else file.url
        try:
            fetch.fetch(file, url, part, session, arrived)
        except fetch.Failed as error:
            raise _not_fetched(copy, lacking[place:], url, error) from error
        finally:
            stage.keep = fetch.size_of(part) > 0  # The next run goes on from there.
        target = copy.folder / file.name
        if os.path.lexists(target):
            _set_aside(target)
        Stage(target, stage.folder).publish(part)
        stage.keep = False
        copy.vouch_for(file)
        done += file.size


def _set_aside(path: Path) -> None:
    """Move a file with the wrong hash away. It may be the user's own, so it is not deleted."""
    places = (path.parent / ".replaced" / str(number) / path.name for number in itertools.count(1))
    place = next(place for place in places if not os.path.lexists(place))
    place.parent.mkdir(parents=True, exist_ok=True)
    path.rename(place)
    warn(f"{path} was not the published file, and is now at {place}.")


def _not_fetched(copy: Copy, lacking: list[File], url: str, cause: Exception) -> SRDataError:
    without_password = re.sub(r"(?<=//)[^/]*@", "", url, count=1)
    names = few([file.name for file in lacking], 3)
    return SRDataError(
        f"Cannot download {copy.name} from {without_password}: {cause}.\n"
        "Run the command again, which keeps what has arrived, or name a server with --mirror.\n"
        f"Or put {count(len(lacking), 'file')} ({names}) in {copy.folder} by hand.\n"
        f"Each file's name and address are in {catalogue.FILE_LIST}."
    )
