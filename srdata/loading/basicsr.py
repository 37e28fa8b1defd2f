"""A dataset for BasicSR, and for the trainers that grew from it: traiNNer-redux and neosr."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from srdata.base.messages import warn
from srdata.base.validation import as_paths, whole_number
from srdata.errors import OptionError, SRDataError
from srdata.loading.pairs import Pairs, check_members
from srdata.loading.sampler import rank_and_world
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.handle import Handle, Request
from srdata.store.open import with_changes
from srdata.store.reader import Jitter, Reader, Run

_BUILD = "Build it with `srdata prepare --preset edsr --scale {}`."


class BasicSRDataset(Dataset[dict[str, Any]]):
    """Serves a file's pairs as BasicSR, traiNNer-redux and neosr expect them.

    A sample is a dict of ``lq`` and ``gt``, which are tensors (C, H, W) in [0, 1], and ``lq_path``
    and ``gt_path``. In the phase "train" they are random crops, and otherwise whole images.

    Args:
        options: The trainer's options for one dataset, as a dict or an object. ``dataroot_gt`` is
            an .h5 file, or a list of them. These are read too: ``phase``, ``scale``, ``gt_size``,
            ``lq_size``, ``patch_size``, ``use_hflip``, ``use_rot``, ``color``, ``mean`` and
            ``std``.
        seed: Makes the crops follow this and torch's seed. By default they differ in every run,
            since a trainer that resumes starts again from the same seeds.

    Examples:
        >>> import srdata
        >>> path = srdata.prepare(scale=2, preset="edsr").path
        >>> options = {"dataroot_gt": path, "phase": "train", "scale": 2, "gt_size": 64}
        >>> srdata.BasicSRDataset(options)[0]["lq"].shape
        torch.Size([3, 32, 32])
    """

    label = "image pairs"  #: What traiNNer-redux's log calls the samples.

    def __init__(self, options: Any, *, seed: int | None = None) -> None:
        self.opt = options  # The trainers read the dataset's name from this.
        paths = as_paths(self._option("dataroot_gt", []), "dataroot_gt")
        self._trains = self._option("phase", "train") == "train"
        request = Request(paths, whole_images=not self._trains)
        files, changes = [replace(request, paths=[path]).open() for path in paths], dict[str, Any]()
        if any(file.any_scale for file in files):
            changes["scales"] = (whole_number("scale", self._option("scale"), 1),)
            files = [with_changes(file, changes) for file in files]
        scale, *_ = [self._scale_of(file) for file in files]
        side = self._input_side(scale) if self._trains else None
        if side and any(file.shapes(0)[0][1] != side for file in files):
            changes["patch_size"] = side
        if any(file.live for file in files):  # Real-ESRGAN's models sharpen the label themselves.
            changes["plain_label"] = True
        handle = Handle.open(replace(request, changes=changes))
        reader = handle.reader()
        self._pairs = Pairs(handle, len(reader))
        check_members(reader)
        inputs = as_paths(self._option("dataroot_lq") or paths, "dataroot_lq")
        others = set(map(os.path.realpath, inputs)) - set(map(os.path.realpath, paths))
        if others and not all(each.recipe and each.recipe.paired for each in reader.members()):
            warn(
                f"The inputs come from {reader.path}, and not from dataroot_lq. Set it to that "
                "file, or build the file with --lr-dir."
            )
        runs = [(member.path, run) for member in reader.members() for run in _runs_of(member)]
        # traiNNer-redux saves a result by its input's path under dataroot_lq.
        self._names = [os.path.join(path, run.name) for path, run in runs]
        self._starts = running_total(np.array([run.pairs for _, run in runs], np.int64))
        self._seed = None if seed is None else whole_number("seed", seed, 0)
        self._rank = rank_and_world()[0]
        self._random: tuple[int, np.random.Generator] | None = None

    def __len__(self) -> int:
        return self._pairs.length

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        return self._samples([index])[0]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        if type(self).__getitem__ is not BasicSRDataset.__getitem__:  # A subclass has its own.
            return [self[index] for index in indices]
        return self._samples(indices)

    def _samples(self, given: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        indices = self._pairs.checked(given)
        pairs = self._crops(indices) if self._trains else map(self._whole, indices.tolist())
        names = (self._names[run] for run in np.searchsorted(self._starts, indices, "right") - 1)
        return [
            {
                "lq": self._normalised(lr),
                "gt": self._normalised(hr),
                "lq_path": name,
                "gt_path": name,
            }
            for (lr, hr), name in zip(pairs, names, strict=True)
        ]

    def _whole(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        lr, hr = self._pairs.reader.pair(index)
        return torch.from_numpy(lr), torch.from_numpy(hr)

    def _crops(self, indices: Array) -> list[tuple[torch.Tensor, torch.Tensor]]:
        reader, random = self._pairs.reader, self._generator()
        mirrors, turns = (bool(self._option(key, True)) for key in ("use_hflip", "use_rot"))
        bits = random.integers(2**63, size=len(indices))
        crops = all(each.planes is not None for each in reader.members())
        batch = reader.batch(indices, Jitter(bits, crops, mirrors and turns))
        pairs = list(zip(*map(torch.from_numpy, batch), strict=True))
        if mirrors == turns:
            return pairs
        # Their "rot" is a flip from top to bottom and a transposition, each half of the time.
        for place, (flips, transposes) in enumerate(random.random((len(pairs), 2)) < 0.5):
            lr, hr = (each.flip(-2 if turns else -1) if flips else each for each in pairs[place])
            pairs[place] = (
                (lr.mT.contiguous(), hr.mT.contiguous()) if turns and transposes else (lr, hr)
            )
        return pairs

    def _generator(self) -> np.random.Generator:
        """Return this process's own. Nobody tells the dataset the epoch, so reads just go on."""
        if self._random is None or self._random[0] != os.getpid():
            worker = get_worker_info()
            seeds = [self._seed or 0, self._rank, worker.seed if worker else torch.initial_seed()]
            self._random = os.getpid(), np.random.default_rng(None if self._seed is None else seeds)
        return self._random[1]

    def _normalised(self, image: torch.Tensor) -> torch.Tensor:
        mean, std = self._option("mean"), self._option("std")
        if mean is not None:
            image = image - image.new_tensor(mean).view(-1, 1, 1)
        return image if std is None else image / image.new_tensor(std).view(-1, 1, 1)

    def _option(self, key: str, default: Any = None) -> Any:
        value = self.opt.get(key) if isinstance(self.opt, Mapping) else getattr(self.opt, key, None)
        return default if value is None else value

    def _scale_of(self, reader: Reader) -> int:
        """Refuse pairs that are not of the kind that the options describe."""
        reader.require_pairs()
        if len(reader.shapes(0)[0]) > 3:
            raise SRDataError(f"{reader.path} holds clips. Build it without --frames.")
        if reader.whole_images and reader.recipe and len(reader.recipe.scales) > 1:
            raise SRDataError(f"{reader.path} holds several scales. Build it with one --scale.")
        (channels, *small), (_, *large) = reader.shapes(0)
        scale = whole_number("scale", self._option("scale", max(1, large[0] // small[0])), 1)
        if [side * scale for side in small] != large:
            raise OptionError(
                f"The options have scale {scale}, but {reader.path} turns {small[0]} pixels into "
                f"{large[0]}. {_BUILD.format(scale)}"
            )
        if (self._option("color") == "y") != (channels == 1):
            raise OptionError(
                f"{reader.path} has one channel. Add `color: y` to the options, or build it with "
                "--color rgb."
                if channels == 1
                else f"The options have `color: y`, so build {reader.path} with --color y."
            )
        return scale

    def _input_side(self, scale: int) -> int | None:
        """traiNNer-redux has ``lq_size``, neosr ``patch_size``, and BasicSR ``gt_size``."""
        key = next((k for k in ("lq_size", "patch_size", "gt_size") if self._option(k)), None)
        if key is None:
            return None
        side, label = whole_number(key, self._option(key), 1), self._option("gt_size")
        side = side // scale if key == "gt_size" else side
        if label not in (None, side * scale):
            raise OptionError(
                f"gt_size is {label}, but inputs of {side} pixels give {side * scale} at scale "
                f"{scale}. Use gt_size: {max(side, 1) * scale}."
            )
        return side


def _runs_of(reader: Reader) -> list[Run]:
    """Another tool's file does not say which image a pair is from, so there they are numbered."""
    return reader.runs() or [Run(f"{index}.png", "", 1) for index in range(len(reader))]
