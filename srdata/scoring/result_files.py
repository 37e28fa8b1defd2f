"""Finding, in a folder that another tool wrote, the result for each image of a set."""

import os

from srdata.base.messages import bullets, few
from srdata.errors import SRDataError
from srdata.formats.read import Decoder
from srdata.formats.source import Source
from srdata.formats.write import safe_stems
from srdata.scoring.frames import file_and_frame
from srdata.sources.find import find_sources
from srdata.sources.pairing import is_for_other_scale, match_results


class NoResults(SRDataError):
    """A folder has nothing at all for one set at one scale."""


def _matches(
    names: list[str], sources: list[Source], scale: int, decoder: Decoder
) -> list[list[Source]]:
    """A frame's result is a file of its own, or the same frame of a stack."""

    def named(wanted: list[str]) -> list[list[Source]]:
        ours, theirs = (
            [name.removesuffix(".gz") for name in each]
            for each in (wanted, [source.name for source in sources])
        )
        return [[sources[n] for n in found] for found in match_results(ours, theirs, scale)]

    matches = named(names)
    if not decoder.options.all_frames:
        return matches
    places = list(map(file_and_frame, names))
    files = list(dict.fromkeys(file for file, _ in places))
    stacks = {
        file: [decoder.frames(source) for source in found]
        for file, found in zip(files, named(files), strict=True)
    }
    return [
        found or [each for frames in stacks[file] for each in frames if each.frame == frame]
        for found, (file, frame) in zip(matches, places, strict=True)
    ]


def find_results(
    folder: str, dataset: str, names: list[str], scale: int, decoder: Decoder
) -> list[Source]:
    own = [os.path.join(folder, name) for name in safe_stems([dataset])]  # As --save-dir has it.
    own += [os.path.join(folder, dataset)] * (os.path.basename(dataset) == dataset)
    arrays = decoder.options.measuring or any(Source(name, "").is_array() for name in names)
    sources = find_sources(
        next(filter(os.path.isdir, reversed(own)), folder), arrays=arrays
    ).sources
    matches = _matches(names, sources, scale, decoder)
    if unclear := [
        f"{name}: {few([source.name for source in found]) or 'none'}"
        for name, found in zip(names, matches, strict=True)
        if len(found) != 1
    ]:
        one_of_a_set = " For one image of a set, give the set and --include." * (len(names) == 1)
        raise (SRDataError if any(matches) else NoResults)(
            f"{folder} must hold one result at x{scale} for each image of {dataset}, named after "
            f"it, as in bird.png or bird_x3.png.{one_of_a_set} These have none or several:"
            f"{bullets(unclear)}"
        )
    found = [source for (source,) in matches]
    last = os.path.basename(os.path.abspath(folder))
    if scale > 1 and all(is_for_other_scale(f"{last}/{source.name}", scale) for source in found):
        raise NoResults(
            f"By its name, {folder} holds results for another scale than x{scale}. Give that "
            "--scale, or rename the folder."
        )
    return found
