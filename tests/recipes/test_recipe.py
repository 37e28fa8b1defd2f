import numpy as np

import srdata


def test_numbers_of_any_type_give_the_same_recipe(images):
    plain = {"scale": 2, "stride": 9, "aug_factors": [1, 0.5], "noise": 3, "seed": 1, "min_std": 2}
    typed = {name: np.array(value)[()] for name, value in plain.items()}
    assert srdata.prepare(images, **typed).content_id == srdata.prepare(images, **plain).content_id


def test_a_seed_or_a_span_that_does_nothing_is_not_recorded(images):
    assert srdata.prepare(images, seed=5, noise=0).content_id == srdata.prepare(images).content_id
