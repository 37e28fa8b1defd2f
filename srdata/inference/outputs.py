"""The files that ``upscale`` writes: their names, their formats and what they may replace."""

import os
from dataclasses import dataclass
from pathlib import Path

from srdata.base.atomic import (
    require_not_input,
    require_plain_file,
    require_unprotected,
)
from srdata.base.messages import few
from srdata.base.validation import one_of
from srdata.base.windows import require_closed
from srdata.errors import OptionError, SRDataError
from srdata.formats.marks import is_our_result
from srdata.formats.registry import WRITERS, stem_of
from srdata.formats.source import Source, split_name
from srdata.formats.write import safe_stems, suffix_of

_MAX_AREA = 4_000_000_000


@dataclass(frozen=True)
class Destination:
    """One file, or a folder. ``suffix`` is the one that was asked for, if any was."""

    path: Path
    is_file: bool
    suffix: str | None

    @classmethod
    def of(
        cls, sources: list[Source], images: str, output_path: str, format: str | None
    ) -> "Destination":
        output, asked = Path(output_path).expanduser(), _suffix_for(format)
        suffix, is_folder = suffix_of(output), output.is_dir()
        single = len(sources) == 1 and sources[0].member is None and not os.path.isdir(images)
        if single and suffix and not is_folder and not output_path.endswith(("/", os.sep)):
            if suffix not in WRITERS:
                raise OptionError(f"{output.name} must end in one of {', '.join(WRITERS)}.")
            if asked and WRITERS[suffix][0] != WRITERS[asked][0]:
                raise OptionError(
                    f"{output.name} is not a name for --format {format}. Leave that out."
                )
            return cls(output, True, suffix)
        if suffix in WRITERS and not is_folder:
            raise OptionError(f"{images} is not a single image, so the output must be a folder.")
        return cls(output, False, asked)

    def paths(self, sources: list[Source], defaults: list[str]) -> list[Path]:
        """``defaults`` has the suffix that each source takes if none was asked for."""
        if self.is_file:
            return [self.path]
        stems = safe_stems(stem_of(source.name) for source in sources)
        pairs = zip(stems, defaults, strict=True)
        return [self.path / f"{stem}{self.suffix or default}" for stem, default in pairs]


def comparison_for(path: Path) -> Path:
    """Two frames side by side have no place in a scanner or on a grid, so those go in a TIFF."""
    stem, suffix = split_name(path.name)
    needs_a_place = WRITERS[suffix.lower()][1].own_files_only
    return path.with_name(f"{stem}_compare{'.tif' if needs_a_place else suffix}")


def _suffix_for(format: str | None) -> str | None:
    if format is None:
        return None
    name = str(format).lower().removeprefix(".")
    return "." + one_of("--format", name, [suffix[1:] for suffix in WRITERS])


def require_holdable(path: Path, width: int, height: int, measured: bool) -> None:
    """Refuse a result that is too large for its format, or for any."""
    name, writer = WRITERS[suffix_of(path)]
    size = f"{path} would be {width:,}x{height:,} pixels"
    if width * height > _MAX_AREA:
        raise SRDataError(
            f"{size}, over the limit of {_MAX_AREA:,} in all. "
            "Use weights for a lower --scale, or cut the image into pieces."
        )
    if writer.max_side and max(width, height) > writer.max_side:
        raise SRDataError(f"{size}, and {name} holds at most {writer.max_side:,} a side. Use .png.")
    if writer.max_area and width * height > writer.max_area and not (measured and writer.arrays):
        raise SRDataError(
            f"{size}, and the limit for {name} is {writer.max_area:,} in all. Use .png."
        )


def require_replaceable(outputs: list[Path], sources: list[Source], force: bool) -> None:
    for path in outputs:
        require_plain_file(path)
    require_not_input(outputs, (source.path for source in sources))
    for path in outputs:
        require_closed(path)
    if force:
        return
    # An empty file, as from mktemp, has nothing to lose.
    filled = [path for path in outputs if os.path.exists(path) and os.path.getsize(path)]
    if others := [path for path in filled if not is_our_result(path)]:
        raise SRDataError(
            f"This would overwrite {few(others)}, which may not be an unchanged result of "
            "upscale. Choose another output path, or pass --force."
        )
    for path in outputs:
        require_unprotected(path, force)
