"""The decoding libraries' global settings: ours while we decode, and the program's otherwise."""

import ctypes
import logging
import re
import threading
import warnings
from functools import cache
from typing import Any, cast

from PIL import Image, ImageFile, PngImagePlugin, _imaging

from srdata.formats.raster import METADATA_BYTES

_LOGGERS = ("PIL.Image", "PIL.PngImagePlugin", "PIL.TiffImagePlugin", "tifffile", "imagecodecs")
_PILLOW_WARNINGS = ("ignore", None, Warning, re.compile(r"PIL\."), 0)
_SETTINGS = (
    (Image, "MAX_IMAGE_PIXELS", None),  # We have a limit of our own.
    (ImageFile, "LOAD_TRUNCATED_IMAGES", False),
    (PngImagePlugin, "MAX_TEXT_CHUNK", METADATA_BYTES),
    (PngImagePlugin, "MAX_TEXT_MEMORY", METADATA_BYTES),
)

_this_thread = threading.local()


class _StrictAndQuiet:
    """Makes the libraries refuse truncated files and say nothing. Their lines name no file.

    The first thread in changes the settings, and the last one out restores them.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        _this_thread.decoding = True
        with self._lock:
            if not self._users:
                self._saved = [getattr(module, name) for module, name, _ in _SETTINGS]
                for module, name, value in _SETTINGS:
                    setattr(module, name, value)
                self._handler = _libtiff_handler_setter()(None)
                # catch_warnings would undo other threads' changes too.
                self._filters = cast(list[Any], warnings.filters)
                self._filters.insert(0, _PILLOW_WARNINGS)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        _this_thread.decoding = False
        with self._lock:
            self._users -= 1
            if not self._users:
                for (module, name, _), value in zip(_SETTINGS, self._saved, strict=True):
                    setattr(module, name, value)
                _libtiff_handler_setter()(self._handler)
                if _PILLOW_WARNINGS in self._filters:
                    self._filters.remove(_PILLOW_WARNINGS)


strict_and_quiet = _StrictAndQuiet()


@cache
def _libtiff_handler_setter() -> Any:
    """Pillow's libtiff prints its errors, and libjpeg's. Redirecting stderr would hide ours too."""
    try:
        setter = ctypes.PyDLL(_imaging.__file__).TIFFSetErrorHandler
    except (OSError, AttributeError):  # It is absent, or linked in with its names hidden.
        return lambda handler: None
    setter.argtypes, setter.restype = [ctypes.c_void_p], ctypes.c_void_p
    return setter


for _name in _LOGGERS:
    logging.getLogger(_name).addFilter(lambda record: not getattr(_this_thread, "decoding", False))
