import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA

import srdata
from srdata.recipes.recipe import Recipe

RELEASED = json.loads((DATA / "v1/files.json").read_text())


@dataclass(frozen=True)
class LaterRecipe(Recipe):
    sharpen: float = 0.0


@pytest.fixture
def later_release(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("srdata.") and vars(module).get("Recipe") is Recipe:
            monkeypatch.setattr(module, "Recipe", LaterRecipe)


@pytest.mark.parametrize("name", RELEASED)
def test_a_new_field_changes_no_released_content_id(name, request):
    path, facts = DATA / f"v1/{name}.h5", RELEASED[name]
    srdata.prepare(DATA / "v1/images", "today.h5", **facts["options"])
    request.getfixturevalue("later_release")  # Now that every module is loaded.
    assert srdata.info(path).content_id == facts["content_id"]
    assert srdata.verify(path).ok
    built = srdata.prepare(DATA / "v1/images", "later.h5", **facts["options"])
    assert built.content_id == facts["content_id"]
    assert Path("later.h5").read_bytes() == Path("today.h5").read_bytes()


def test_a_new_field_is_recorded_once_it_is_used():
    plain = LaterRecipe("srcnn", (3,), "y", True, 33, 14)
    sharp = replace(plain, sharpen=0.5)
    assert sharp.to_dict() == {**plain.to_dict(), "sharpen": 0.5} != plain.to_dict()
    assert LaterRecipe.from_dict(sharp.to_dict()) == sharp
    assert sharp.differences(plain) == "sharpen 0.5 against 0.0"


def test_numbers_of_any_type_give_the_same_recipe(images):
    plain = {"scale": 2, "stride": 9, "aug_factors": [1, 0.5], "noise": 3, "seed": 1, "min_std": 2}
    typed = {name: np.array(value)[()] for name, value in plain.items()}
    assert srdata.prepare(images, **typed).content_id == srdata.prepare(images, **plain).content_id


def test_a_seed_or_a_span_that_does_nothing_is_not_recorded(images):
    assert srdata.prepare(images, seed=5, noise=0).content_id == srdata.prepare(images).content_id


def test_scale_one_needs_inputs_that_differ_from_their_labels(images):
    with pytest.raises(srdata.SRDataError, match="each input would equal its label"):
        srdata.prepare(images, "same.h5", scale=1)
    noisy = srdata.prepare(images, "noisy.h5", scale=1, preset="edsr", noise=25)
    assert noisy.lr_shape == noisy.hr_shape == (3, 48, 48)
    assert noisy.format_version == 3
    assert srdata.prepare(images, scale=1, noise=25, clip_noise=True).format_version == 2
    assert srdata.prepare(images, "x2.h5", scale=2, noise=25).format_version == 1


def test_scale_one_has_its_own_fsrcnn_patch_and_advice(images):
    built = srdata.prepare(images, "a.h5", scale=1, preset="fsrcnn", noise=5)
    assert built.lr_shape == (1, 24, 24)
    with pytest.raises(srdata.SRDataError, match="Lower --patch-size, or"):
        srdata.prepare(images, "a.h5", scale=1, preset="edsr", noise=5, patch_size=500)
