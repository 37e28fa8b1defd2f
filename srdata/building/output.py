"""Where a dataset is written, in which layout, and what it may replace."""

import os
from contextlib import suppress
from pathlib import Path

from srdata.base.atomic import Stage, require_plain_file, require_unprotected, reserve
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, as_paths, one_of
from srdata.errors import OptionError, SRDataError
from srdata.recipes.recipe import Recipe
from srdata.store.classic.writer import ClassicWriter
from srdata.store.open import holds_pairs, open_reader
from srdata.store.reader import Reader
from srdata.store.schema import Part

LAYOUTS = ("compact", "classic")


def require_replaceable(output: Path, force: bool, part: Part | None = None) -> None:
    """Without ``force``, refuse to replace a file that is no dataset, or is a sibling shard."""
    require_plain_file(output)
    require_unprotected(output, force)
    if force or not os.path.exists(output) or os.path.getsize(output) == 0:
        return
    if not holds_pairs(output):
        raise SRDataError(
            f"{output} exists and does not open as a dataset of pairs. "
            "Choose another path, or pass --force to replace it."
        )
    if part is None:
        return
    try:
        there = open_reader(output).part
    except SRDataError:
        return
    if there and there.set_id == part.set_id and there.index != part.index:
        raise SRDataError(
            f"{output} holds shard {there.index}/{there.count} of this build. "
            "Give each shard its own output path, or pass --force to replace it."
        )


def other_recipe_in(output: Path, recipe: Recipe) -> str | None:
    """Describe the dataset at ``output``, if there is one and ``recipe`` did not build it."""
    if not os.path.isfile(output) or not holds_pairs(output):
        return None
    earlier = None
    with suppress(SRDataError):
        earlier = open_reader(output).recipe
    if earlier is None:
        return "a dataset that another tool or release wrote"
    differences = earlier.differences(recipe)
    return f"a dataset of a different recipe: {differences} now" if differences else None


def write_classic(reader: Reader, layout: str, stage: Stage, progress: Progress | None) -> Path:
    """Write ``reader`` on ``stage`` in the classic or Caffe layout, and return the file."""
    _require_plain_images(reader)
    writer = ClassicWriter(reader, layout)
    path = stage.folder / layout
    path.unlink(missing_ok=True)
    stage.require_space(writer.size)
    with open(path, "w+b") as file:
        reserve(file, writer.size)
        writer.write(file, progress)
    return path


def _require_plain_images(reader: Reader) -> None:
    if reader.whole_images and reader.planes is not None:
        facts = reader.details()
        if facts["missing"] or facts["clipped"]:
            what = "missing pixels" if facts["missing"] else "values past their range"
            raise SRDataError(
                f"The whole images have {what}, which only the compact layout can hold, and "
                "without which scores would be wrong. Keep the compact layout."
            )


def choose_layout(layout: str | None, recipe: Recipe, sharded: bool) -> str:
    default = "classic" if recipe.compat else "compact"
    layout = default if layout is None else one_of("--layout", layout, LAYOUTS)
    if recipe.compat and layout != "classic":
        raise OptionError("--compat writes the classic layout. Leave out --layout compact.")
    if sharded and layout == "classic":
        raise OptionError(
            "--shard writes the compact layout, so it goes with neither --compat nor --layout "
            "classic. Merge compact shards, then run `srdata export --to classic`."
        )
    return layout


def choose_path(
    given: PathLike | None, name: str, recipe: Recipe, shard: tuple[int, int] | None
) -> Path:
    """Return the output's path. If ``given`` is None or ends in a slash, add the default name."""
    path = "./" if given is None else as_paths([given], "--output-path")[0]
    in_folder = path.endswith(("/", os.sep))
    return Path(path, _default_name(name, recipe, shard)) if in_folder else Path(path)


def _default_name(folder: str, recipe: Recipe, shard: tuple[int, int] | None) -> str:
    augmented = recipe.factors != (1,) or recipe.rotations != (0,) or recipe.flip
    name = f"{folder or 'images'}_{recipe.preset}_x{'-'.join(map(str, recipe.scales))}"
    if augmented:
        name += "_aug"
    if recipe.eval:
        name += "_eval"
    return f"{name}.part-{shard[0]}-of-{shard[1]}.h5" if shard else f"{name}.h5"
