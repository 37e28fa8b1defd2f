"""Why a file that Pillow cannot open is so, since it need not be damaged."""

import re
from typing import IO

from srdata.base.messages import lookalike

_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_UNREAD = {
    rb"\xff\x0a|\0\0\0\x0cJXL ": "JPEG XL",
    rb"8BPS": "Photoshop",
    rb"v/1\x01": "OpenEXR",
    rb"P7\n": "PAM",
}


def why_unopened(file: IO[bytes], head: bytes) -> str:
    # Under an image's name, only the name of its first member tells an .npz from a zip.
    if mistaken := lookalike(head, ".npz" if b".npy" in head[:128] else ""):
        return mistaken
    if head.startswith(b"\xff\xd8") and (bits := _jpeg_bits(file)) > 8:
        return (
            f"is a {bits}-bit JPEG, which srdata does not read. Convert it to 16-bit PNG or TIFF."
        )
    if (bands := _jpeg_2000_bands(head)) > 4:
        return f"is a JPEG 2000 of {bands} bands. Convert it to TIFF, and pass --color bands."
    for signature, kind in _UNREAD.items():
        if re.match(signature, head):
            return f"is in the {kind} format, which srdata does not read. Convert it to PNG."
    what = "a web page" if head.lstrip().startswith(b"<") else "damaged, or in an unknown format"
    return f"not an image: it is {what}. Download it again, or convert it to PNG."


def _jpeg_bits(file: IO[bytes]) -> int:
    start = 2
    while True:
        file.seek(start)
        segment = file.read(5)
        if len(segment) < 5 or segment[0] != 0xFF:
            return 0
        if segment[1] in _FRAME_MARKERS:
            return segment[4] if segment[4] <= 16 else 0
        start += 2 + int.from_bytes(segment[2:4], "big")


def _jpeg_2000_bands(head: bytes) -> int:
    at = head.find(b"\xff\x4f\xff\x51")
    return int.from_bytes(head[at + 40 : at + 42], "big") if at == 0 or head[4:8] == b"jP  " else 0
