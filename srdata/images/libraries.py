"""The decoding libraries' global settings: ours while we decode, and the program's otherwise."""

import ctypes
import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from PIL import Image, ImageFile, PngImagePlugin, _imaging

from srdata.images.raster import METADATA_BYTES

_LOGGERS = ("PIL.Image", "PIL.PngImagePlugin", "PIL.TiffImagePlugin", "tifffile", "imagecodecs")
_PILLOW_WARNINGS = ("ignore", None, Warning, re.compile(r"PIL\."), 0)
_SETTINGS = (
    (Image, "MAX_IMAGE_PIXELS", None),  # We have a limit of our own.
    (ImageFile, "LOAD_TRUNCATED_IMAGES", False),
    (PngImagePlugin, "MAX_TEXT_CHUNK", METADATA_BYTES),
    (PngImagePlugin, "MAX_TEXT_MEMORY", METADATA_BYTES),
)

_decoding = ContextVar("decoding", default=False)
_lock = threading.Lock()
_users = 0
_undo = ExitStack()


@contextmanager
def strict_and_quiet() -> Iterator[None]:
    """Make the libraries refuse truncated files and say nothing. Their lines name no file.

    The first thread in changes the settings, and the last one out restores them.
    """
    global _users
    with _lock:
        if not _users:
            _change_settings()
        _users += 1
    token = _decoding.set(True)
    try:
        yield
    finally:
        _decoding.reset(token)
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _change_settings() -> None:
    for module, name, value in _SETTINGS:
        _undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)
    filters: Any = warnings.filters  # catch_warnings would undo other threads' changes too.
    filters.insert(0, _PILLOW_WARNINGS)
    _undo.callback(_discard, filters, _PILLOW_WARNINGS)
    if set_handler := _libtiff_handler_setter():
        _undo.callback(set_handler, set_handler(None))


def _discard(items: list[Any], item: object) -> None:
    with suppress(ValueError):
        items.remove(item)


@cache
def _libtiff_handler_setter() -> Any:
    """Pillow's libtiff prints its errors, and libjpeg's. Redirecting stderr would hide ours too."""
    try:
        setter = ctypes.PyDLL(_imaging.__file__).TIFFSetErrorHandler
    except (OSError, AttributeError):  # It is absent, or linked in with its names hidden.
        return None
    setter.argtypes, setter.restype = [ctypes.c_void_p], ctypes.c_void_p
    return setter


for _name in _LOGGERS:
    logging.getLogger(_name).addFilter(lambda record: not _decoding.get())
