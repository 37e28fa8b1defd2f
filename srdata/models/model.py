"""A network as the rest of srdata sees it: a function of arrays, and how it is to be run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from srdata.base.messages import count
from srdata.base.validation import whole_number
from srdata.errors import OptionError
from srdata.pixels.geometry import Geometry
from srdata.pixels.levels import Array, Units
from srdata.recipes.recipe import MOST_FRAMES, Recipe

#: A function of tensors, or the name of a class as "path/net.py:Net" or "module:factory".
ModelLike: TypeAlias = Callable[..., Any] | str
OVERLAP = 16
MODEL_RANGES = (1, 255)
_MOST_PADDING = 4096


@dataclass(frozen=True)
class RunOptions:
    """The user's choices of how a network is run.

    ``pad_to`` mirrors the network's input at its right and bottom, up to a multiple of that.
    ``tile`` is the side of a tile in LR pixels, or 0 for none. The network also sees
    ``tile_overlap`` pixels on each side of it, whose output is dropped. ``self_ensemble`` averages
    the results for the eight flips and quarter turns, and ``half`` computes in 16 bits.
    ``model_range`` is the value of white for the network. Without it, a trial finds that. So it is
    with ``frames``, the number that a network for clips is given.
    """

    pad_to: int | None = None
    tile: int | None = None
    tile_overlap: int | None = None
    self_ensemble: bool = False
    half: bool = False
    model_range: int | None = None
    frames: int | None = None

    def __post_init__(self) -> None:
        if self.pad_to is not None:
            whole_number("--pad-to", self.pad_to, 1, _MOST_PADDING)
        if self.frames is not None:
            whole_number("--frames", self.frames, 1, MOST_FRAMES)
        if self.tile is not None:
            whole_number("--tile", self.tile, 0)
        if self.tile_overlap is not None:
            whole_number("--tile-overlap", self.tile_overlap, 0)
            if not self.tile:
                raise OptionError("--tile-overlap needs tiles. Give their side, as in --tile 256.")
        if self.model_range is not None and self.model_range not in MODEL_RANGES:
            raise OptionError(f"--model-range must be 1 or 255, not {self.model_range!r}.")
        for flag, value in (("--self-ensemble", self.self_ensemble), ("--half", self.half)):
            if not isinstance(value, (bool, np.bool_)):
                raise OptionError(f"{flag} must be True or False, not {value!r}.")

    def __bool__(self) -> bool:
        return self != RunOptions()

    @property
    def overlap(self) -> int:
        return OVERLAP if self.tile_overlap is None else self.tile_overlap

    def in_words(self) -> list[str]:
        """Return a phrase for each choice that was made, to follow the word "with"."""
        phrases = {
            f"padding to a multiple of {self.pad_to}": self.pad_to is not None,
            f"tiles of {self.tile} with an overlap of {self.overlap}": bool(self.tile),
            "no tiles": self.tile == 0,
            "self-ensemble": self.self_ensemble,
            count(self.frames or 0, "frame"): self.frames is not None,
            "half precision": self.half,
            f"values from 0 to {self.model_range}": self.model_range is not None,
        }
        return [phrase for phrase, chosen in phrases.items() if chosen]


@dataclass(frozen=True)
class Model:
    """A network that is ready for ``predict``. Nothing here needs torch."""

    name: str
    #: Maps float32 (C, H, W) in [0, 1] to the same, enlarged. None stands for plain bicubic.
    run: Callable[[Array], Array] | None
    scale: float
    channels: int = 1
    upsampled: bool = False  #: Its input is already enlarged by bicubic.
    halo: int = 0  #: How many LR pixels around an output pixel affect it, or 0 if that is unknown.
    options: RunOptions = RunOptions()
    takes_tiles: bool = True  #: False if it needs the whole picture, and tiles would show.
    units: Units | None = None  #: What 0 and 1 stood for in training, if that is recorded.
    lr_units: Units | None = None  #: Those of its inputs, if they were not the same.
    clips_inputs: bool = True  #: In training it saw no value past black or white.
    weights: str | None = None  #: The file that they were read from, if any.
    origin: str = ""  #: What the network is called, whatever ``name`` a table gives it.
    #: For a network of clips, how many frames it takes. ``run`` then also takes (T, C, H, W), and
    #: returns the middle frame. It takes a single frame for a clip in which nothing moves.
    frames: int | None = None
    label: str = "middle"  #: Or "all", if the network itself returns every frame.
    whole_shots: bool = False  #: It takes any number of frames, and ``run`` returns them all.
    #: At a fraction it also takes a side that ends inside a block, and rounds the result's.
    takes_any_side: bool = False
    edge_to_edge: bool = False  #: Such a side is given to it as it is, and not padded to a block.

    @property
    def geometry(self) -> Geometry:
        """That between what ``run`` takes and what it returns."""
        return Geometry.of(1 if self.upsampled else self.scale)

    @property
    def needs_whole_blocks(self) -> bool:
        """Whether its result for LIIF's crop would not line up with that crop."""
        is_cut_up = self.options.tile or self.options.pad_to or self.frames
        return self.geometry.lr > 1 and bool(is_cut_up or not self.takes_any_side)

    def trained_on(self, recipe: Recipe | None) -> "Model":
        """Return the model with what ``recipe`` says of the values that it takes."""
        if recipe is None:
            return self
        return replace(
            self,
            units=recipe.units,
            lr_units=recipe.reading.lr_units,
            clips_inputs=recipe.clips_inputs,
        )

    @property
    def is_rgb(self) -> bool:
        return self.channels == 3

    @classmethod
    def bicubic(cls, scale: float) -> "Model":
        """Return the model that has no network. ``predict`` allows for bicubic's own reach."""
        return cls("bicubic", None, scale, halo=1)

    def as_bicubic(self) -> "Model":
        """Return plain bicubic, at the same scale and in the same tiles."""
        return replace(Model.bicubic(self.scale), options=self.options)
