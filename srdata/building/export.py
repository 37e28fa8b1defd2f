"""Writing a file's pairs in the forms that other tools read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from srdata.base.atomic import require_not_input, staged
from srdata.base.messages import count, few, format_bytes, warn
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, one_of
from srdata.building.output import Earlier, require_replaceable, write_classic
from srdata.errors import OptionError, SRDataError
from srdata.formats.pillow import save_image
from srdata.formats.registry import stem_of
from srdata.formats.write import safe_stems
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.levels import Array, to_depth
from srdata.recipes.planes import make_planes
from srdata.store.compact.planes import StoredPlanes
from srdata.store.open import open_reader, with_chain
from srdata.store.reader import Pair, Reader, ValueRange

TARGETS = ("classic", "caffe", "images")


@dataclass(frozen=True)
class Exported:
    """``pairs`` counts what was written: patches, or pairs of PNG files. ``size`` is in bytes.

    ``replaced`` describes the file that was there, if it had another recipe or other images.
    """

    path: str
    to: str
    pairs: int
    size: int
    replaced: str | None = None

    def __repr__(self) -> str:
        size = format_bytes(self.size)
        return f"<Exported {self.path!r}: {count(self.pairs, 'pair')} as {self.to}, {size}>"


def export(
    h5_file: PathLike,
    output_path: PathLike,
    *,
    to: str = "classic",
    seed: int | None = None,
    force: bool = False,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
    progress: Progress | None = None,
) -> Exported:
    """Write a file's pairs in a form that another tool reads.

    Args:
        h5_file: The file of pairs.
        output_path: The file to write, or for "images" a folder.
        to: "classic" or "caffe" for HDF5 arrays of patches, or "images" for HR and LR folders of
            PNGs. From a compact file the images are whole, since trainers that read folders cut
            their own patches.
        seed: Decides the one draw of a live chain. By default, the seed that the file was built
            with.
        force: Replace an output that srdata did not build, or is write-protected.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).
        progress: Called as ``progress(done, total)``, in pairs.

    Returns:
        The path that was written, with its number of pairs and its size.

    Examples:
        >>> import srdata
        >>> test = srdata.prepare(scale=3, preset="edsr", eval=True)
        >>> srdata.export(test.path, "pictures", to="images").pairs
        2
    """
    one_of("--to", to, TARGETS)
    reader, output = open_reader(h5_file, keys, value_range), Path(output_path).expanduser()
    if seed is not None and not reader.live:
        raise OptionError(f"{reader.path} has no live chain for --seed to draw. Leave it out.")
    if seed is not None:
        reader = with_chain(reader, None, seed)
    reader.require_pairs()
    # The copy gets fresh checksums, which would hide any damage from then on.
    reader.require_intact()
    if to == "images":
        return _write_images(reader, output, progress)
    require_not_input([output], [reader.path])
    require_replaceable(output, force)
    earlier = Earlier.at(output)
    with staged(output) as stage:
        stage.publish(write_classic(reader, to, stage, progress))
    replaced = earlier.replaced_by(output) if earlier else None
    return Exported(str(output), to, len(reader), output.stat().st_size, replaced)


def _write_images(reader: Reader, output: Path, progress: Progress | None) -> Exported:
    if taken := [path for path in (output / "HR", output / "LR") if os.path.lexists(path)]:
        raise SRDataError(f"{taken[0]} exists already. Remove it, or export to another folder.")
    _require_fit_for_png(reader)
    if reader.recipe and not reader.recipe.clips_inputs:
        warn(
            f"PNG clips and rounds the inputs of {reader.path}, so scores on these images differ "
            "from the file's. --to classic keeps them as they are."
        )
    keeps_size = reader.recipe is not None and reader.recipe.scales == (1,)
    if reader.shapes(0)[0][-1] >= reader.shapes(0)[1][-1] and not keeps_size:
        warn(
            f"{reader.path} holds upsampled inputs, so the LR images are no smaller than the HR. "
            "For small LR images, prepare it with --preset edsr, espcn or fsrcnn."
        )
    sources = [] if reader.planes is None else reader.planes.sources
    if cuts := [source["name"] for source in sources if source.get("starts_scene")]:
        warn(f"The images do not show where a scene starts, as one does at {few(cuts)}.")
    wholes = [] if reader.planes is None else list(reader.whole_pairs())
    stems, size = list(safe_stems(_stems(reader, wholes))), 0
    with staged(output / "HR") as stage:
        folders = stage.folder / "LR", stage.folder / "HR"
        for folder in folders:
            folder.mkdir()
        for index, stem in enumerate(stems):
            pair = _on_whole_blocks(reader, *wholes[index]) if wholes else reader.pair(index, 255)
            for folder, plane in zip(folders, pair, strict=True):
                with open(folder / f"{stem}.png", "xb") as file:
                    save_image(file, _as_levels(plane, stem), compress_level=3)
                    size += file.tell()
            reader.files[0].release()
            if progress:
                progress(index + 1, len(stems))
        for folder in folders:
            folder.rename(output / folder.name)
    return Exported(str(output), "images", len(stems), size)


def _on_whole_blocks(reader: Reader, row: int, scale: float) -> Pair:
    """LIIF's crop is stretched by a little less or more than the scale, which no image can say."""
    lr, hr = reader.whole_pair(row, scale)
    height, width = cut_to(hr.shape[1:], Geometry.of(scale).hr)
    if reader.recipe is None or scale % 1 == 0 or (height, width) == hr.shape[1:]:
        return lr, hr
    if not (height and width):
        raise SRDataError(
            f"{reader.path} has an image with a side under {Geometry.of(scale).hr} pixels, the "
            f"least that x{scale} enlarges exactly. Give a simpler scale, such as 4/3."
        )
    recipe = replace(reader.recipe, scales=(scale,), factors=(1,), any_scale=False)
    pixels = hr[0] if len(hr) == 1 else np.moveaxis(hr, 0, 2)
    (planes,), _ = make_planes(pixels[:height, :width], recipe, is_cut=True)
    return planes.lr, planes.hr


def _require_fit_for_png(reader: Reader) -> None:
    channels = reader.shapes(0)[1][-3]
    holes = reader.planes is not None and reader.planes.holed.any()
    if holes or channels not in (1, 3):
        what = "missing pixels" if holes else f"{channels} bands"
        raise SRDataError(
            f"{reader.path} has {what}, which PNG images cannot hold. Export its patches with "
            "--to classic, or load it with srdata's Datasets."
        )


def _as_levels(plane: Array, stem: str) -> Array:
    if plane.dtype.kind == "f":
        if not np.isfinite(plane).all():
            raise SRDataError(f"Pair {stem} holds NaN or infinite values. Run `srdata verify`.")
        plane = to_depth(plane, 255, np.uint8)
    return np.moveaxis(plane, 0, 2)


def _stems(reader: Reader, wholes: list[tuple[int, float]]) -> list[str]:
    if reader.planes is not None:
        return [_plane_stem(reader.planes, *whole) for whole in wholes]
    if reader.whole_images:
        return [stem_of(name) for name in reader.names()]
    return [f"{index:07d}" for index in range(len(reader))]


def _plane_stem(planes: StoredPlanes, row: int, scale: float) -> str:
    source, _, factor = planes.origin(row)
    stem = stem_of(source)
    if len(planes.recipe.scales) > 1:
        stem += f"_x{scale}"
    return stem if factor == 1 else f"{stem}_f{factor:g}"
