"""Where sets are kept on this machine, and whether a copy there is whole."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

from srdata.base.atomic import replacing
from srdata.downloads.catalogue import File, files_of
from srdata.errors import SRDataError


def home() -> Path:
    """Return ``SRDATA_HOME``, or else srdata's folder in the user's cache."""
    chosen = os.environ.get("SRDATA_HOME") or os.path.join(_user_cache(), "srdata")
    return Path(os.path.abspath(os.path.expanduser(chosen)))


def _user_cache() -> str:
    # pooch knows these places too, but using a set must not need it.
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
        """Take it that ``file``, as it is now, has the right hash."""
        self._passed.add(self._stamp(file))

    def write_receipt(self) -> None:
        """Only time is lost if this fails, as it does in a folder that is shared read-only."""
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
        if stamp not in self._passed and _sha256(path) != file.sha256:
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


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()
