"""Keeping the networks' outputs, as ``DIR/method/set/image_xSCALE.png``."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from srdata.base.staging import replacing
from srdata.errors import OptionError, SRDataError
from srdata.images.marks import blank_mark, is_our_result, seal
from srdata.images.save import safe_stems, save_image, stem_of
from srdata.pixels.enlarger import Enlarger
from srdata.scoring.methods import Entrant
from srdata.scoring.scorer import Output
from srdata.scoring.tasks import Task


class Saver:
    """``--results-dir DIR/method`` scores the files again. Only our own results are replaced."""

    def __init__(
        self,
        folder: str,
        tasks: Sequence[Task],
        entrants: Mapping[int, Sequence[Entrant]],
        inputs: Iterable[str],
    ) -> None:
        for given in inputs:
            if Path(folder).resolve().is_relative_to(Path(given).resolve()):
                raise OptionError(
                    f"--save-dir {folder} lies in {given}, where its images would be taken for "
                    "inputs. Choose a folder outside it."
                )
        runs = [
            (t, each.name)
            for t in tasks
            for each in entrants[t.scale]
            if isinstance(each, Enlarger)
        ]
        methods, sets = _file_names(name for _, name in runs), _file_names(t.name for t in tasks)
        self._paths = {
            (task, name): _free_paths(Path(folder, methods[name], sets[task.name]), task)
            for task, name in runs
        }

    def __call__(self, output: Output) -> None:
        if paths := self._paths.get((output.task, output.method)):
            paths[output.place].parent.mkdir(parents=True, exist_ok=True)
            with replacing(paths[output.place]) as file:
                pixels = np.moveaxis(output.planes, 0, 2)
                save_image(file, pixels, compress_level=3, **blank_mark("PNG"))
                seal(file, "PNG")


def _file_names(names: Iterable[str]) -> dict[str, str]:
    different = list(dict.fromkeys(names))
    return dict(zip(different, safe_stems(different), strict=True))


def _free_paths(folder: Path, task: Task) -> list[Path]:
    stems = safe_stems(stem_of(name) for name, _ in task.sizes)
    paths = [folder / f"{stem}_x{task.scale}.png" for stem in stems]
    for path in paths:
        if path.exists() and not is_our_result(path):
            raise SRDataError(f"{path} is not an earlier output. Choose another --save-dir.")
    return paths
