"""The methods that a caller gave, each with a label and a network or a folder for each scale."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from srdata.base.messages import count, few
from srdata.base.validation import PathLike, as_list, as_paths, as_scale, as_several
from srdata.errors import OptionError
from srdata.formats.options import MEASURING, ReadKeywords, ReadOptions, is_set
from srdata.models.model import Model, ModelLike, RunOptions
from srdata.recipes.recipe import Recipe, reading_like
from srdata.scoring.tables import baseline_name

if TYPE_CHECKING:
    from srdata.models.spec import ModelSpec

Weights: TypeAlias = PathLike | Mapping[float, PathLike]
Models: TypeAlias = ModelLike | Mapping[float, ModelLike]

T = TypeVar("T")

_SCALE = "{scale}"
_BASELINES = (baseline_name(1), baseline_name(2))


class Given(NamedTuple):
    """One method: a model, weights, a model with weights, or a folder of results."""

    model: Models | None = None
    weights: Weights | None = None
    results_dir: PathLike | None = None


class Folder(NamedTuple):
    name: str
    path: str


Method: TypeAlias = Model | Folder


def gather_given(models: Any, weights: Any, folders: Any) -> list[Given]:
    """Models and weights go together in order. A single model takes each of the weights."""
    models, weights, folders = map(as_several, (models, weights, folders))
    if models and all(isinstance(each, Given) for each in models):
        return list(models)
    if len(models) < 2 and weights:
        models = (models or [None]) * len(weights)
    if weights and len(models) != len(weights):
        raise OptionError(
            f"Got {count(len(models), 'model')}, and weights for {len(weights)}. Give "
            "weights for each model, in the same order, with None where a model has none."
        )
    networks = list(map(Given, models, weights or [None] * len(models)))
    if Given() in networks:
        raise OptionError("One method has neither a model nor weights. Leave out its None.")
    return [*networks, *(Given(results_dir=folder) for folder in folders)]


class _Provider(NamedTuple):
    """What serves a method at ``scales``, or at any if there are none. ``origin`` labels it."""

    origin: tuple[str, ...]
    scales: tuple[float, ...]
    spec: "ModelSpec | None" = None
    folder: str = ""
    only: bool = False  #: The caller has tied it to its scales.


class Lineup:
    """Methods that are given the same name are one method, with a part for each scale."""

    def __init__(
        self,
        given: Sequence[Given],
        names: str | Sequence[str] | None,
        scales: tuple[float, ...],
        choose: Callable[[ModelLike | None, PathLike | None], "ModelSpec"],
    ) -> None:
        parts = [_parts(each, scales, choose) for each in given]
        labels = _labels([each[0].origin for each in parts]) if not names else _named(names, given)
        self._methods: dict[str, list[_Provider]] = {}
        for label, each in zip(labels, parts, strict=True):
            self._methods.setdefault(label, []).extend(each)
        self._parts = [part for each in parts for part in each]

    @property
    def scales(self) -> tuple[float, ...]:
        """The scales that any of the networks is known to be for."""
        return tuple(dict.fromkeys(scale for part in self._parts for scale in part.scales))

    @property
    def notes(self) -> list[str]:
        notes = (part.spec.note for part in self._parts if part.spec)
        return list(dict.fromkeys(filter(None, notes)))

    @property
    def recipes(self) -> dict[str, Recipe]:
        """How the networks' training data was made, by label, where their checkpoints say."""
        return {
            label: recipe
            for label, parts in self._methods.items()
            for part in parts
            if part.spec and (recipe := part.spec.recipe)
        }

    @property
    def has_networks(self) -> bool:
        return any(part.spec for part in self._parts)

    def at(self, scales: Sequence[float], bands: Sequence[int] = ()) -> dict[float, list[Method]]:
        """Return the methods that are scored at each scale, on images of these numbers of bands."""
        methods: dict[float, list[Method]] = {scale: [] for scale in scales}
        for label, parts in self._methods.items():
            for scale in scales:
                serving = [part for part in parts if self._serves(part, scale, scales)]
                if len(serving) > 1:
                    raise OptionError(
                        f"{len(serving)} methods are named {label} at x{scale}. Give each its own "
                        f"--name, or for one method with several scales write {_SCALE} in its path."
                    )
                methods[scale] += [_method(part, label, scale, bands) for part in serving]
        return methods

    def _serves(self, part: _Provider, scale: float, scales: Sequence[float]) -> bool:
        """A network that is alone, or fits no scale, is tried at each, and says what is wrong."""
        is_for_any = part.spec and part.spec.any_scale
        fits_some = len(self._parts) > 1 and not is_for_any and set(part.scales) & set(scales)
        chooses = part.only or fits_some
        return scale in part.scales or not chooses


def _method(part: _Provider, label: str, scale: float, bands: Sequence[int]) -> Method:
    if part.spec is None:
        return Folder(label, part.folder)
    # Where sets differ in their bands, only a model that takes one at a time serves them all.
    channels = [*bands, 1, 3] if len(bands) == 1 else [1, *bands, 3]
    return replace(part.spec.at(scale, channels), name=label)


def _parts(given: Given, scales: tuple[float, ...], choose: Any) -> list[_Provider]:
    if isinstance(given.model, Mapping):
        return _parts_of_models(given.model, given.weights, scales, choose)
    place = given.weights if given.results_dir is None else given.results_dir
    if place is None:
        spec = choose(given.model, None)
        return [_Provider((spec.name,), tuple(spec.scales), spec)]
    paths = _by_scale(place, scales)
    shown = place if isinstance(place, (str, os.PathLike)) else next(iter(paths.values()))
    *folders, last = Path(os.path.abspath(os.fspath(shown).replace(_SCALE, "N"))).parts
    parts = []
    for scale, path in paths.items():
        tied = () if scale is None else (scale,)
        if given.results_dir is not None:
            parts.append(_Provider((*folders[1:], last), tied, None, path, bool(tied)))
        else:
            spec, origin = choose(given.model, path), (*folders[1:], Path(last).stem)
            parts.append(_Provider(origin, tied or tuple(spec.scales), spec, only=bool(tied)))
    return parts


def _parts_of_models(
    models: Mapping[float, ModelLike],
    weights: Weights | None,
    scales: tuple[float, ...],
    choose: Any,
) -> list[_Provider]:
    """Tie each model to its scale. The first gives them all its name."""
    parts: list[_Provider] = []
    for scale, model in _among(models, scales, "models").items():
        (part,) = _parts(Given(model, weights), (scale,), choose)
        parts.append(part._replace(scales=(scale,), only=True))
    return parts


def _among(by_scale: Mapping[float, T], scales: tuple[float, ...], what: str) -> dict[float, T]:
    every = {as_scale(scale): value for scale, value in by_scale.items()}
    if not (chosen := {s: value for s, value in every.items() if s in (scales or every)}):
        raise OptionError(f"The {what} are for scales {few(list(every))}. Score at one of them.")
    return chosen


def _by_scale(place: Weights, scales: tuple[float, ...]) -> dict[float | None, str]:
    if isinstance(place, Mapping):
        chosen = _among(place, scales, "weights")
        return {scale: as_paths([path], "weights")[0] for scale, path in chosen.items()}
    (path,) = as_paths([place], "Each of weights and results_dir")
    if _SCALE not in path or os.path.lexists(path):
        return {None: path}
    if not scales:
        raise OptionError(f"{path} has {_SCALE} in it, so give the scales, as in --scale 2 3 4.")
    return {scale: path.replace(_SCALE, str(scale)) for scale in scales}


def _labels(origins: Sequence[tuple[str, ...]]) -> list[str]:
    """Label each by as much of the end of its path as tells it from the others."""
    labels: list[str] = []
    for origin in origins:
        others = set(origins) - {origin}
        endings = (origin[-length:] for length in range(1, len(origin) + 1))
        own = (end for end in endings if all(other[-len(end) :] != end for other in others))
        label = base = "/".join(next(own, origin))
        copies = 1
        while label in (*labels, *_BASELINES):
            copies += 1
            label = f"{base} ({copies})"
        labels.append(label)
    return labels


def _named(names: str | Sequence[str], given: Sequence[Given]) -> list[str]:
    labels = as_list(names)
    if len(labels) != len(given):
        raise OptionError(
            f"Got {count(len(labels), 'name')} for {count(len(given), 'method')}. Give a "
            "--name for each, in the same order. A --model with its --weights is one method."
        )
    for label in labels:
        if not isinstance(label, str) or not label.strip() or label in _BASELINES:
            raise OptionError(
                f"--name cannot be {label!r}. Choose text that is no baseline's name."
            )
    return labels


def choose_lineup(
    given: Sequence[Given],
    names: str | Sequence[str] | None,
    scales: tuple[float, ...],
    device: str,
    arch: str | None,
    options: RunOptions,
) -> Lineup:
    def choose(model: ModelLike | None, weights: PathLike | None) -> "ModelSpec":
        from srdata.models.spec import ModelSpec  # This imports torch, which takes seconds.

        return ModelSpec(
            model, weights, arch=arch if model is None else None, device=device, options=options
        )

    if arch is not None and not any(each.weights and each.model is None for each in given):
        raise OptionError("--arch names the network in --weights. Give those, and no --model.")
    if options and all(each.results_dir for each in given):
        raise OptionError(
            f"There is no network to run with {', '.join(options.in_words())}. Give --weights or "
            "--model, or leave that out."
        )
    return Lineup(given, names, scales, choose)


def reading_for(
    recipes: Mapping[str, Recipe],
    options: ReadKeywords,
    color: str | None,
) -> ReadOptions:
    """Return the one way in which a table's images are read, given its checkpoints' ``recipes``.

    All rows are scored in the first checkpoint's range. Each network is still given its input in
    the range that it was trained on.
    """
    if not recipes:
        return reading_like(None, options, color)
    shared = {}
    for name in (name for name in MEASURING if name not in ("range", "lr_range")):
        values = {label: getattr(recipe.reading, name) for label, recipe in recipes.items()}
        said = {k: value for k, value in values.items() if is_set(value)}
        if len(set(said.values())) > 1 and options.get(name) is None:
            each = few([f"{value} for {label}" for label, value in said.items()])
            raise OptionError(
                f"The networks were trained with different --{name}: {each}. Score them in "
                f"separate tables, or give one --{name} for all."
            )
        shared[name] = next(iter((said or values).values()))
    lead = max(recipes.values(), key=lambda r: (r.reading.ranged, r.reading.white_level or 0))
    as_bands = any(recipe.color == "bands" for recipe in recipes.values())
    lead = replace(
        lead, reading=replace(lead.reading, **shared), color="bands" if as_bands else lead.color
    )
    return reading_like(lead, options, color)
