"""The names that Windows does not allow for a file or a folder."""

import re
import sys
from pathlib import PurePath

from srdata.errors import OptionError

FORBIDDEN = re.compile(r'[\x00-\x1f/\\:*?"<>|]')
#: Windows takes these for devices, whatever their ending.
DEVICES = re.compile(
    r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d\xb9\xb2\xb3]) *(\.|\Z)", re.IGNORECASE
)


def fault_on_windows(name: str) -> str | None:
    if found := FORBIDDEN.search(name):
        return f"Windows does not allow {found[0]!r} in a name"
    if found := DEVICES.match(name):
        return f"Windows keeps the name {found[1]} for a device"
    if name.endswith((".", " ")) and name != "..":
        return "Windows drops a dot or a space from the end of a name"
    return None


def require_allowed(path: PurePath) -> None:
    """Windows would write some of these to a device or a hidden stream, and report no fault."""
    if sys.platform == "win32":
        for name in path.parts[bool(path.anchor) :]:
            if fault := fault_on_windows(name):
                raise OptionError(f"Cannot write {path}: {fault}. Choose another name.")
