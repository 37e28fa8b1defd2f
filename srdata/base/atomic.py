"""Writing a file so that a failure at any moment leaves the previous one whole."""

import errno
import hashlib
import os
import shutil
import stat
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from srdata.base.messages import format_bytes
from srdata.base.windows import (
    if_run_again,
    patiently,
    remove_file,
    replace_file,
    require_allowed,
    require_closed,
)
from srdata.errors import BusyError, SRDataError

_SYNC_BYTES = 64 << 20

# The folders that this process has locked. A POSIX lock does not keep out its own other threads.
_held_here: dict[Path, "Stage"] = {}


class Stage:
    """A hidden, locked folder beside an output, where its replacement is built."""

    def __init__(self, output: Path, folder: Path) -> None:
        self.output = output
        self.folder = folder
        self.keep = False  #: Leave the folder behind, for a later run to resume from.

    def clear(self) -> None:
        """Remove whatever an earlier run left."""
        for entry in self.folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name != "lock":
                remove_file(entry)

    def require_space(self, size: int) -> None:
        free = shutil.disk_usage(self.folder).free
        if size > free:
            raise SRDataError(
                f"Not enough disk space for {self.output}: it needs {format_bytes(size)} and "
                f"{format_bytes(free)} is free. Free some space or write to another disk."
            )

    def publish(self, path: Path) -> None:
        """Put the finished file ``path`` in the output's place, durably and in one step."""
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(self.output, path)
        replace_file(path, self.output)
        self.keep = False
        with suppress(OSError):  # Not every system can sync a folder.
            folder = os.open(self.output.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


@contextmanager
def staged(output: str | os.PathLike[str], *, resume: bool = False) -> Iterator[Stage]:
    """Yield the stage for ``output``, empty unless ``resume``. Only one run can hold it."""
    require_allowed(Path(output))
    target = Path(os.path.realpath(output))
    name = os.fsencode(target.name)
    short = target.name if len(name) < 200 else hashlib.sha256(name).hexdigest()
    stage = Stage(target, target.with_name(f".{short}.partial"))
    try:
        with _locked(stage, resume):
            # If the output is open, stop without deleting work that an earlier run left to resume.
            stage.keep = any(entry.name != "lock" for entry in stage.folder.iterdir())
            require_closed(target)
            stage.keep = False
            try:
                if not resume:
                    stage.clear()
                yield stage
            except BaseException as error:
                _close_files_in_traceback(error)
                raise
            finally:
                if not stage.keep:
                    with suppress(OSError, SRDataError):
                        stage.clear()
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise SRDataError(
            f"Cannot write {output}: {error.strerror or error}. "
            f"{'Free some disk space' if full else 'Check the folder'} or choose another path. "
            "Any previous file there is untouched."
            + "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        ) from error
    finally:
        _remove_if_empty(stage.folder)


def _close_files_in_traceback(error: BaseException | None) -> None:
    """Drop a traceback's variables, so that their files close and Windows can remove them."""
    while error and sys.platform == "win32":
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


@contextmanager
def holding(folder: Path, *, resume: bool) -> Iterator[None]:
    """Keep other runs out of ``folder`` during the block. The lock ends with its process."""
    require_allowed(folder)
    stage = Stage(folder, Path(os.path.realpath(folder)) / ".run.partial")
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, stage.folder)
        try:
            stack.enter_context(_locked(stage, resume))
        except OSError as error:
            raise SRDataError(
                f"Cannot write in {folder}: {error.strerror or error}. Choose another folder."
            ) from error
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # It stays if it holds work to resume, or another run's lock.
        folder.rmdir()


@contextmanager
def replacing(output: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of ``output`` if the block ends without an error."""
    require_plain_file(Path(output))
    with staged(output) as stage:
        with open(stage.folder / "new", "w+b") as file:
            yield file
        stage.publish(stage.folder / "new")


@contextmanager
def updating_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block ends well, its files all appear in ``folder`` at once."""
    with staged(folder) as stage:
        new, old = stage.folder / "new", stage.folder / "old"
        new.mkdir()
        yield new
        try:
            if stage.output.exists():
                shutil.copytree(
                    stage.output, new, symlinks=True, copy_function=_keep, dirs_exist_ok=True
                )
                patiently(lambda: stage.output.rename(old))
            patiently(lambda: new.rename(stage.output))
        finally:
            if old.exists() and not stage.output.exists():
                old.rename(stage.output)


def _keep(old: str, new: str) -> None:
    """Carry a file over, unless it has been replaced."""
    if not os.path.lexists(new):
        try:
            os.link(old, new)
        except OSError:  # Not every file system has hard links.
            shutil.copy2(old, new)


def require_plain_file(output: Path) -> None:
    require_allowed(output)
    if os.path.exists(output) and not os.path.isfile(output):
        kind = "a folder" if os.path.isdir(output) else "a device or a pipe"
        raise SRDataError(f"Cannot write {output}: it is {kind}. Give the path of a file.")


def require_unprotected(output: str | os.PathLike[str], force: bool) -> None:
    """Refuse a write-protected ``output`` without ``force``. Renaming over it would succeed."""
    # Root may write anything, so go by the mode and not by os.access.
    if not force and os.path.exists(output) and not os.stat(output).st_mode & stat.S_IWUSR:
        raise SRDataError(
            f"{output} is write-protected. Choose another path, or pass --force to replace it."
        )


def reserve(file: BinaryIO, size: int) -> None:
    """Claim ``size`` bytes now, so that a disk that fills later cannot stop the build."""
    if size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSYS):
                raise


@contextmanager
def syncing(file: BinaryIO) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each append to ``file``.

    It starts a sync in the background every 64 MB. Otherwise the system may hold gigabytes in
    memory, and the last sync would wait for them all.
    """
    synced = file.tell()
    running: Future[None] | None = None

    def keep_up() -> None:
        nonlocal synced, running
        if file.tell() - synced < _SYNC_BYTES:
            return
        if running:
            running.result()
        synced, running = file.tell(), pool.submit(os.fsync, file.fileno())

    with ThreadPoolExecutor(1, thread_name_prefix="srdata-sync") as pool:
        yield keep_up
        if running:
            running.result()  # Linux reports a failed write once, and a later sync succeeds.


@contextmanager
def _locked(stage: Stage, resume: bool) -> Iterator[None]:
    """Lock the stage's folder, or raise ``BusyError``.

    The lock's file is removed at the end, unless the stage is kept. Where the file system has no
    locks, that file's presence is the only sign of another run.

    filelock would not do: it fails where locking gives ENOLCK, as on some NFS mounts, and before
    3.30, which torch allows, a forked worker keeps the lock of a killed run.
    """
    busy = BusyError(
        f"Another run is writing {stage.output}. Wait, or choose another path.{if_run_again()}"
    )
    if _held_here.setdefault(stage.folder, stage) is not stage:
        raise busy
    try:
        path = stage.folder / "lock"
        stage.folder.mkdir(parents=True, exist_ok=True)
        try:
            descriptor, left_over = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), False
        except FileExistsError:
            descriptor, left_over = patiently(lambda: os.open(path, os.O_RDWR)), True
        with open(descriptor, "r+b") as lock:
            held = _try_lock(lock)
            # A run that is just ending can remove the file between our opening and locking it.
            current = path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())
            if held is False or not current:
                raise busy
            if held is None and left_over and not resume:
                raise SRDataError(
                    f"Another run may be writing {stage.output}; this file system has no locks to "
                    f"tell by. If none is, remove {stage.folder} and run again."
                )
            try:
                yield
            finally:
                # Windows cannot remove an open file, so close it first. If another run opens it
                # meanwhile, the removal fails and that run's lock is safe.
                if sys.platform == "win32":
                    lock.close()
                if not stage.keep:
                    with suppress(OSError):
                        path.unlink()
    finally:
        del _held_here[stage.folder]


def _try_lock(lock: BinaryIO) -> bool | None:
    """Return whether we got the lock, or None where the file system has no locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            # Unlike flock, this is not inherited by forked workers, which can outlive a killed run.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def require_not_input(outputs: Iterable[Path], inputs: Iterable[str]) -> None:
    """Refuse an output that is the same file as an input, under any name or link."""

    def identity(path: str | Path) -> tuple[int, int | str]:
        status = os.stat(path)  # Some network and cloud drives on Windows number every file 0.
        return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))

    existing = {identity(path): path for path in outputs if os.path.exists(path)}
    for path in inputs if existing else ():
        if os.path.exists(path) and (output := existing.get(identity(path))):
            raise SRDataError(f"{output} is also an input. Choose another output path.")
