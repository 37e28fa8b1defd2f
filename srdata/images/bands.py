"""Noticing bands that are not colours, such as the near infrared of aerial photographs."""

import numpy as np

from srdata.images.raster import Raster
from srdata.pixels.levels import Array, white_of

DOUBTFUL_ALPHA = "is taken for transparency, but looks like a picture of its own"

_NAMES = {"grey": "grey", "rgb": "red, green and blue", "cmyk": "CMYK"}
_ROWS = 48  # Enough to judge by, at a cost that does not grow with the height.


def band_notes(raster: Raster, pixels: Array, alpha: Array | None) -> list[str]:
    """Say which bands were left out or doubtfully used. Files of one kind get the same words."""
    notes = []
    colours = pixels.shape[2]
    used = colours + (alpha is not None)
    if raster.bands > used:
        verb = "is" if raster.bands == used + 1 else "are"
        notes.append(
            f"has {raster.bands} bands. It is read as {_NAMES[raster.model]} from "
            f"{_span(1, colours)}, and {_span(used + 1, raster.bands)} {verb} left out. "
            "Pass --color bands to keep them all, or --bands to choose."
        )
    if alpha is not None and _is_a_picture(alpha, pixels):
        notes.append(
            f"band {used} {DOUBTFUL_ALPHA}, such as near infrared. If it is, the colours come out "
            f"wrong: pass --color bands to keep it, or --bands to take {_span(1, colours)} alone."
        )
    return notes


def _span(first: int, last: int) -> str:
    return f"band {first}" if first == last else f"bands {first} to {last}"


def _is_a_picture(alpha: Array, pixels: Array) -> bool:
    """Transparency is mostly clear, opaque or smooth. A sensor's band has texture all over.

    The file's own mark says nothing: GDAL calls any fourth band alpha, and PNG has no other name.
    """
    step, white = -(-len(alpha) // _ROWS), white_of(alpha.dtype)
    band = alpha[::step]
    partial = (band > 0) & (band < 0.98 * white)
    inside = partial[:, 1:] & partial[:, :-1]  # Leaves out the soft edges of shapes.
    if inside.sum() <= max(0.2 * band.size, 2 * (band >= 0.98 * white).sum()):
        return False
    slopes = np.diff(band.astype(np.float32), axis=1)[inside]
    gaps = np.cumsum(~inside, axis=1) + np.arange(len(band))[:, None] * band.size
    rising, stretch = slopes[slopes != 0] > 0, gaps[inside][slopes != 0]
    turns = np.count_nonzero((rising[1:] != rising[:-1]) & (stretch[1:] == stretch[:-1]))
    if turns < max(0.03 * slopes.size, 3 * len(band)):  # A fade or a shadow turns once a row.
        return False
    colour_slopes = np.diff(pixels[::step].astype(np.float32), axis=1)[inside]
    if colour_slopes.any(axis=1).mean() < 0.2:  # Smoke or lettering, in flat colours.
        return False
    # The grain of a dithered fade is faint, and has nothing to do with the colours.
    varied = [channel for channel in colour_slopes.T if channel.std() > 0]
    follows = any(abs(np.corrcoef(slopes, channel)[0, 1]) > 0.25 for channel in varied)
    return follows or bool(slopes.std() > 1.5 * white / 255)
