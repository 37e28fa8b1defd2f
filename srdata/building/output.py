"""Where a dataset is written, in which layout, and what it may replace."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from srdata.base.atomic import Stage, require_plain_file, require_unprotected, reserve
from srdata.base.messages import few
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, as_paths, one_of
from srdata.errors import OptionError, SRDataError
from srdata.recipes.recipe import Recipe
from srdata.store.classic.writer import ClassicWriter
from srdata.store.open import is_ours, open_reader
from srdata.store.reader import Reader
from srdata.store.schema import Part

LAYOUTS = ("compact", "classic")


def require_replaceable(output: Path, force: bool, part: Part | None = None) -> None:
    """Without ``force``, refuse to replace a file that is not ours, or is a sibling shard."""
    require_plain_file(output)
    require_unprotected(output, force)
    if force or not os.path.exists(output) or os.path.getsize(output) == 0:
        return
    if not is_ours(output):
        raise SRDataError(
            f"{output} exists, and is not a dataset that srdata built and could build again. "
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


_ONE_SHAPE = "Arrays of patches have one shape, so build a file for each --scale."


class Earlier(NamedTuple):
    """What the dataset at an output's path was, before it is replaced."""

    recipe: Recipe | None
    sources: dict[str, str]  #: The name of each source, by the hash of its file.

    @classmethod
    def at(cls, output: Path) -> "Earlier | None":
        if not os.path.isfile(output):
            return None
        with suppress(SRDataError):
            reader = open_reader(output)
            sources = {run.sha256: run.name for run in reader.runs() or ()}
            if reader.planes is not None and reader.planes.recipe.paired:
                sources |= {each["lr_sha256"]: each["lr_name"] for each in reader.planes.sources}
            return cls(reader.recipe, sources)
        return cls(None, {}) if is_ours(output) else None

    def against(self, recipe: Recipe | None, gone: list[str]) -> str | None:
        """Describe it, unless it had ``recipe`` and none of its sources is ``gone``."""
        if self.recipe is None:
            return "a dataset that another tool or release wrote"
        words = [f"other images, such as {few(gone, 3)}"] if gone else []
        if differences := recipe and self.recipe.differences(recipe):
            words.append(f"a different recipe: {differences} now")
        return f"a dataset of {'; and of '.join(words)}" if words else None

    def replaced_by(self, output: Path) -> str | None:
        """Describe it, unless the dataset that is now at ``output`` has its recipe and images."""
        now = Earlier.at(output) or Earlier(None, {})
        gone = [name for digest, name in self.sources.items() if digest not in now.sources]
        return self.against(now.recipe, gone)


def write_classic(reader: Reader, layout: str, stage: Stage, progress: Progress | None) -> Path:
    """Write ``reader`` on ``stage`` in the classic or Caffe layout, and return the file."""
    _require_plain_images(reader)
    if reader.any_scale:
        raise SRDataError(f"{reader.path} has several scales. {_ONE_SHAPE}")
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
    if recipe.frames and layout == "classic":
        raise OptionError("The classic layout would store each frame many times. Leave it out.")
    if recipe.any_scale and layout == "classic":
        raise OptionError(_ONE_SHAPE)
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
