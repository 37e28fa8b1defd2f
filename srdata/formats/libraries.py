"""The decoding libraries' global settings: ours while we decode, and the program's otherwise."""

import logging
import re
import threading
import warnings
from typing import Any, cast

from PIL import Image, ImageFile, PngImagePlugin

from srdata.formats.limits import METADATA_BYTES

_LOGGERS = ("PIL.Image", "PIL.PngImagePlugin", "PIL.TiffImagePlugin", "tifffile", "imagecodecs")
_THEIR_WARNINGS = ("ignore", None, Warning, re.compile(r"(PIL|rasterio|xarray)\b"), 0)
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
        _this_thread.depth = getattr(_this_thread, "depth", 0) + 1
        with self._lock:
            if not self._users:
                self._saved = [getattr(module, name) for module, name, _ in _SETTINGS]
                for module, name, value in _SETTINGS:
                    setattr(module, name, value)
                # catch_warnings would undo other threads' changes too.
                self._filters = cast(list[Any], warnings.filters)
                self._filters.insert(0, _THEIR_WARNINGS)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        _this_thread.depth -= 1
        with self._lock:
            self._users -= 1
            if not self._users:
                for (module, name, _), value in zip(_SETTINGS, self._saved, strict=True):
                    setattr(module, name, value)
                if _THEIR_WARNINGS in self._filters:
                    self._filters.remove(_THEIR_WARNINGS)


strict_and_quiet = _StrictAndQuiet()


for _name in _LOGGERS:
    logging.getLogger(_name).addFilter(lambda record: not getattr(_this_thread, "depth", 0))
