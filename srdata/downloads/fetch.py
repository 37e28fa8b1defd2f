"""Fetching one file with pooch, which checks its hash and tries again. Nothing else goes online."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from srdata.base.extras import import_extra
from srdata.downloads.catalogue import File

RETRIES = 3
_TIMEOUT = 30  # Seconds of silence.
_PIECE = 1 << 16
_WORTH_RETRYING = (408, 429, *range(500, 600))
_WRONG_BYTES = "the server sent other bytes than the published file's (the SHA-256 differs)"


class Failed(Exception):
    """The file did not arrive. The message is the cause."""


class _Retryable(Failed, ValueError):
    """A failure that may be temporary. pooch tries again after a ``ValueError``."""


def require_pooch() -> Any:
    return import_extra("pooch", "download", "srdata download")


def fetch(file: File, url: str, folder: Path, arrived: Callable[[int], None]) -> Path:
    """Save ``file`` in ``folder``. ``arrived`` is called with the bytes received so far."""
    pooch = require_pooch()
    fetcher = pooch.Pooch(
        folder,
        base_url="",
        registry={file.name: f"sha256:{file.sha256}"},
        urls={file.name: url},
        retry_if_failed=RETRIES,
    )
    try:
        with _silenced(pooch.get_logger()):
            return Path(fetcher.fetch(file.name, downloader=partial(_attempt, file.size, arrived)))
    except Failed:
        raise
    except ValueError as error:
        if "hash" not in str(error):
            raise
        raise Failed(_WRONG_BYTES) from error


class _Meter:
    """Wraps a file to report progress, and to stop a server that sends over ``size`` bytes."""

    def __init__(self, output: BinaryIO, size: int, arrived: Callable[[int], None]) -> None:
        self._output, self._size, self._arrived = output, size, arrived
        self.flush = output.flush

    def write(self, piece: bytes) -> None:
        if self._output.tell() + len(piece) > self._size:
            raise _Retryable(_WRONG_BYTES)
        self._output.write(piece)
        self._arrived(self._output.tell())


def _attempt(size: int, arrived: Callable[[int], None], url: str, path: str, _: object) -> None:
    pooch, requests = require_pooch(), import_extra("requests", "download", "srdata download")
    os.unlink(path)  # pooch's temporary file is private, but a folder of sets may be shared.
    with open(path, "wb") as output, ExitStack() as responses:
        downloader = pooch.HTTPDownloader(
            chunk_size=_PIECE,
            timeout=_TIMEOUT,
            hooks={"response": lambda response, **_: responses.enter_context(response)},
        )
        try:
            downloader(url, _Meter(output, size, arrived), None)
        except requests.RequestException as error:
            raise _explained(error, requests.exceptions) from error


def _explained(error: Any, kinds: Any) -> Failed:
    if isinstance(error, kinds.HTTPError):
        status = error.response.status_code
        kind = _Retryable if status in _WORTH_RETRYING else Failed
        return kind(f"the server answered {status} {error.response.reason}")
    for kind, cause in (
        (kinds.ChunkedEncodingError, "the connection was cut"),
        (kinds.ProxyError, "the proxy that the environment names cannot be used"),
        (kinds.SSLError, "no secure connection could be made, or its certificate is not trusted"),
        (kinds.Timeout, f"there was no answer in {_TIMEOUT} seconds"),
        (kinds.ConnectionError, "the server cannot be reached, or has stopped answering"),
    ):
        if isinstance(error, kind):
            return _Retryable(cause)
    return Failed(f"the request failed ({type(error).__name__})")


@contextmanager
def _silenced(logger: Any) -> Iterator[None]:
    """Filter out pooch's line for each file. Its logger caches its level, so setLevel fails."""

    def refuse(record: object) -> bool:
        return False

    logger.addFilter(refuse)
    try:
        yield
    finally:
        logger.removeFilter(refuse)
