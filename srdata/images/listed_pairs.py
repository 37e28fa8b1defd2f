"""Which of the two images on each line of a list is the HR one."""

from contextlib import suppress
from dataclasses import replace

from srdata.base.messages import few
from srdata.errors import SRDataError
from srdata.images.decode import BadSource, Decoder
from srdata.images.find import Found, uniquely_named
from srdata.images.names import MADE, TRUTH, Words
from srdata.images.source import Source


def hr_first(found: Found, where: str, decoder: Decoder) -> Found:
    """Return ``found`` with the HR image of each pair as its source, and the LR as its partner."""
    if not found.partners:
        return found
    if len(found.partners) < len(found.sources):
        raise SRDataError(f"{where} mixes a list of pairs with other images. Give them apart.")
    pairs = list(found.partners.items())
    orders = [_by_size(*pair, decoder) or _by_words(*pair) for pair in pairs]
    known = set(orders) - {0}
    if 0 in orders and len(known) != 1:
        unclear = few([source.name for source in pairs[orders.index(0)]])
        raise SRDataError(
            f"Neither sizes nor names show which image is HR in {where}, as in {unclear}. "
            "Give the HR images as --images-dir and the LR images as --lr-dir."
        )
    usual = min(known)
    ordered = zip(pairs, orders, strict=True)
    pairs = [(a, b) if (order or usual) == 1 else (b, a) for (a, b), order in ordered]
    highs = list(uniquely_named([high for high, _ in pairs]))
    return replace(
        found, sources=highs, partners=dict(zip(highs, (low for _, low in pairs), strict=True))
    )


def hr_alone(found: Found, where: str, decoder: Decoder) -> Found:
    """Return the HR images of a list of pairs, each once, with a warning. Else ``found``."""
    if not found.partners:
        return found
    highs: dict[str, Source] = {}
    for source in hr_first(found, where, decoder).sources:
        highs.setdefault(source.path, source)
    note = (
        f"{where} lists pairs, and only its HR images are used. To score against its LR images, "
        f"build a file with `srdata prepare --eval --images-dir {where}`."
    )
    return Found(list(highs.values()), found.passed_over, [*found.warnings, note])


def _by_size(first: Source, second: Source, decoder: Decoder) -> int:
    """Return 1 if the first is HR, -1 if the second is, and 0 if that is not plain."""
    with suppress(BadSource):  # The build names it.
        ratio = decoder.header(first).width / decoder.header(second).width
        return 1 if ratio > 1.5 else -1 if ratio < 1 / 1.5 else 0
    return 0


def _by_words(first: Source, second: Source) -> int:
    # A list of absolute paths keeps the folders only in ``path``.
    roles = (Words.of(source.path.replace("\\", "/")).role for source in (first, second))
    one, other = (1 if role in TRUTH else -1 if role in MADE else 0 for role in roles)
    return 0 if one == other else 1 if one > other else -1
