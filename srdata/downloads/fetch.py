"""Fetching one file, and going on from where a cut left it. Nothing else goes online."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from srdata.base.extras import import_extra
from srdata.base.messages import warn
from srdata.downloads.cache import sha256_of
from srdata.downloads.catalogue import File

_PAUSES = (1, 2, 3)  # Seconds before each further try. A try that gets further starts them again.
_LONGEST_WAIT = 600  # Seconds that a server may ask for.
_TIMEOUT = 30  # Seconds of silence.
_PIECE = 1 << 16
_WORTH_RETRYING = (408, 429, *range(500, 600))
_CUT = "the connection was cut"
_WRONG_BYTES = "the server sent other bytes than the published file's (the SHA-256 differs)"


class Failed(Exception):
    """The file did not arrive. The message is the cause."""


class _Retryable(Failed):
    """A failure that may be temporary. ``wait`` is the seconds that the server asked for."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


def new_session() -> Any:
    """Return a ``requests.Session``, which keeps its connections open from file to file."""
    session = _imported("requests").Session()
    session.headers["Accept-Encoding"] = "identity"  # A range counts the bytes as they are sent.
    return session


def _imported(module: str) -> Any:
    return import_extra(module, "download", "srdata download")


def fetch(file: File, url: str, part: Path, session: Any, arrived: Callable[[int], None]) -> None:
    """Complete ``part``, which may hold the start of ``file``. ``arrived`` is told its size."""
    furthest, pauses = size_of(part), list(_PAUSES)
    while True:
        try:
            return _attempt(file, url, part, session, arrived)
        except _Retryable as failure:
            if size_of(part) > furthest:
                furthest, pauses = size_of(part), list(_PAUSES)
            if failure.wait > _LONGEST_WAIT:
                raise Failed(f"{failure}, and asks to wait {failure.wait:,.0f} seconds") from None
            if not pauses:
                raise
            if failure.wait > _TIMEOUT:
                warn(f"Waiting {failure.wait:.0f} seconds for {file.name}, as the server asks.")
            time.sleep(max(pauses.pop(0), failure.wait))


def size_of(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _attempt(
    file: File, url: str, part: Path, session: Any, arrived: Callable[[int], None]
) -> None:
    requests = _imported("requests")
    if (start := size_of(part)) < file.size:
        headers = {"Range": f"bytes={start}-"} if start else {}
        try:
            with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
                _receive(response, part, file.size, arrived)
        except requests.RequestException as error:
            raise _explained(error, requests.exceptions) from error
    if size_of(part) != file.size or sha256_of(part) != file.sha256:
        part.unlink(missing_ok=True)
        raise _Retryable(_WRONG_BYTES)


def _receive(response: Any, part: Path, size: int, arrived: Callable[[int], None]) -> None:
    """A server that knows no ranges sends the whole file, which then replaces the part."""
    if response.status_code == 416:  # Its file is shorter than the part.
        return
    response.raise_for_status()
    with open(part, "ab" if response.status_code == 206 else "wb") as output:
        for piece in response.iter_content(_PIECE):
            output.write(piece)
            if output.tell() > size:
                return
            arrived(output.tell())
    shows_end = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
    is_whole = response.status_code != 206 and shows_end
    if size_of(part) < size and not is_whole:  # With no length stated, a cut looks like the end.
        raise _Retryable(_CUT)


def _explained(error: Any, kinds: Any) -> Failed:
    if isinstance(error, kinds.HTTPError):
        response = error.response
        cause = f"the server answered {response.status_code} {response.reason}"
        if response.status_code in _WORTH_RETRYING:
            return _Retryable(cause, _asked_wait(response))
        return Failed(cause)
    for kind, cause in (
        (kinds.ChunkedEncodingError, _CUT),
        (kinds.ProxyError, "the proxy that the environment names cannot be used"),
        (kinds.SSLError, "no secure connection could be made, or its certificate is not trusted"),
        (kinds.Timeout, f"there was no answer in {_TIMEOUT} seconds"),
        (kinds.ConnectionError, "the server cannot be reached, or has stopped answering"),
    ):
        if isinstance(error, kind):
            return _Retryable(cause)
    return Failed(f"the request failed ({type(error).__name__})")


def _asked_wait(response: Any) -> float:
    """Return the seconds in a Retry-After header, which may give them as a date."""
    urllib3 = _imported("urllib3")
    with suppress(urllib3.exceptions.InvalidHeader):
        return float(urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0")))
    return 0
