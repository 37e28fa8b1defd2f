"""Signs of damage in formats that have no checksum, whose decoders carry on in silence."""

import re

from srdata.pixels.levels import Array

_BLOCK = bytes(4096)  # What a crash or a broken download leaves in place of data.


def signs_of_damage(contents: bytes, pixels: Array) -> list[str]:
    sign = None
    if contents.startswith(b"\xff\xd8"):
        start = 2
        while contents[start : start + 1] == b"\xff" and contents[start + 1 : start + 2] != b"\xda":
            start += 2 + int.from_bytes(contents[start + 2 : start + 4], "big")
        if contents.find(_BLOCK, start, contents.find(b"\xff\xd9", start)) >= 0:
            sign = "holds a long run of zero bytes"
        edges = pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]  # It may have been turned.
        if sum(bool((edge == 128).all()) for edge in edges) == 1:
            sign = "ends in the flat grey that stands for missing JPEG data"
    elif re.match(rb"qoif|RIFF....WEBP|....ftyp", contents, re.DOTALL):
        sign = "ends in zero bytes" if contents.endswith(_BLOCK[:256]) else None
    return [f"{sign}, so it may be damaged. Look at it."] if sign else []
