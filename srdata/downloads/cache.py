"""The sets on this machine: where they are kept, whether a copy is whole, and using one by name."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from srdata.base.atomic import replacing
from srdata.base.messages import few, format_bytes
from srdata.downloads.catalogue import File, files_of, known_name
from srdata.errors import SRDataError


def home() -> Path:
    """Return ``SRDATA_HOME``, or else srdata's folder in the user's cache."""
    chosen = os.environ.get("SRDATA_HOME") or os.path.join(_user_cache(), "srdata")
    return Path(os.path.abspath(os.path.expanduser(chosen)))


def _user_cache() -> str:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    if sys.platform == "darwin":
        return "~/Library/Caches"
    return os.environ.get("XDG_CACHE_HOME") or "~/.cache"


class Copy:
    """A set's folder. A file in it counts only if it has the published hash, whoever put it there.

    Hashing gigabytes takes seconds, so a receipt notes the size and time of each file that passed.
    """

    def __init__(self, name: str) -> None:
        self.name, self.folder, self.files = name, home() / name, files_of(name)
        self.size = sum(file.size for file in self.files)
        self._receipt = home() / f".{name}.checked"
        self._passed: set[str] = set()

    @property
    def archive(self) -> Path | None:
        """The zip, for a set that is published as one."""
        first = self.files[0].name
        return self.folder / first if first.endswith(".zip") else None

    def lacking(self) -> list[File]:
        """Return the files that are absent, or are not the published ones."""
        self._passed |= self._noted()
        try:
            return [file for file in self.files if not self._holds(file)]
        except OSError as error:
            raise SRDataError(
                f"Cannot read {error.filename or self.folder}: {error.strerror or error}. "
                "Fix its permissions, or set SRDATA_HOME to another folder."
            ) from error

    def vouch_for(self, file: File) -> None:
        """Record that ``file`` has the right hash, which its download has just checked."""
        self._passed.add(self._stamp(file))

    def write_receipt(self) -> None:
        """Note which files passed. If the folder is read-only, they are hashed again next time."""
        with suppress(SRDataError, OSError):
            stamps = self._passed.intersection(map(self._stamp, self.files))
            if stamps != self._noted():
                with replacing(self._receipt) as receipt:
                    receipt.write("\n".join(sorted(stamps)).encode())

    def _holds(self, file: File) -> bool:
        path = self.folder / file.name
        if not path.is_file() or path.stat().st_size != file.size:
            return False
        stamp = self._stamp(file)
        if stamp not in self._passed and sha256_of(path) != file.sha256:
            return False
        self._passed.add(stamp)
        return True

    def _stamp(self, file: File) -> str:
        status = os.stat(self.folder / file.name)
        return f"{file.name} {file.sha256} {status.st_size} {status.st_mtime_ns}"

    def _noted(self) -> set[str]:
        try:
            return set(self._receipt.read_text("utf-8", "replace").splitlines())
        except OSError:
            return set()


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


class Named(NamedTuple):
    """A set's name, and that of one image in it. ``image`` is empty for the whole set."""

    name: str
    image: str


def named_set(path: str) -> Named | None:
    """Return the set that ``path`` names, unless the current folder has something of that name."""
    typed, _, image = path.replace(os.sep, "/").partition("/")
    name = known_name(typed)
    if name is None or os.path.lexists(typed) or (typed != name and _is_here_in_any_case(name)):
        return None
    return Named(name, image)


def _is_here_in_any_case(name: str) -> bool:
    """If the user has a folder ``Set5``, then ``set5`` is a typo for it and not the cached set."""
    with suppress(OSError):
        return any(known_name(entry) == name for entry in os.listdir())
    return False


def as_published(path: str) -> str:
    """Return ``path``, with a set's name in it spelt as papers spell it."""
    named = named_set(path)
    return path if named is None else PurePath(*named).as_posix()


def whole_copy(name: str) -> Copy:
    """Return this machine's copy of a set, or say how to get one. It never uses the network."""
    copy = Copy(name)
    lacking = [file.name for file in copy.lacking()]
    if not lacking:
        return copy
    if any(os.path.lexists(copy.folder / file.name) for file in copy.files):
        raise SRDataError(
            f"The set {name} in {copy.folder} is not whole. Missing, or not as published: "
            f"{few(lacking)}. Run `srdata download {name}` to complete it."
        )
    raise SRDataError(
        f"{name} does not exist in the current folder, and the set of that name is not in "
        f"{copy.folder}. Run `srdata download {name}` to get it ({format_bytes(copy.size)})."
    )
