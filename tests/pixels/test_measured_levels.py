import numpy as np
import pytest

from srdata import SRDataError, imresize
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.measured import enlarge_levels

WIDE = np.random.default_rng(0).uniform(-300, 600, (4, 9, 11))


def by_bicubic(planes):
    return np.stack([imresize(plane, 2) for plane in planes])


def like_bicubic(channels, upsampled, seen):
    def run(planes):
        seen.append(planes)
        return planes if upsampled else by_bicubic(planes)

    return Enlarger("plain", run, 2, channels, upsampled)


@pytest.mark.parametrize("upsampled", [False, True])
@pytest.mark.parametrize("channels", [1, 4])
def test_extremes_survive_though_the_model_never_sees_them(channels, upsampled):
    seen = []
    large = enlarge_levels(like_bicubic(channels, upsampled, seen), WIDE)
    np.testing.assert_allclose(large, by_bicubic(WIDE), atol=1e-3)
    assert (np.min(seen), np.max(seen)) == (0, 1)
    assert [len(planes) for planes in seen] == [channels] * (4 // channels)


def test_the_models_output_is_neither_rounded_nor_clipped():
    model = Enlarger("brighter", lambda planes: planes + np.float32(0.5), 2, 1, True)
    large = enlarge_levels(model, np.full((1, 4, 4), 200, np.uint8))
    np.testing.assert_allclose(large, np.full((1, 8, 8), 327.5), atol=1e-3)


def test_a_given_enlargement_is_the_input_only_of_a_model_that_takes_one():
    plain = np.full((4, 18, 22), 400.0)
    np.testing.assert_allclose(enlarge_levels(like_bicubic(4, True, []), WIDE, plain), plain)
    large = enlarge_levels(like_bicubic(4, False, []), WIDE, plain)
    np.testing.assert_allclose(large, by_bicubic(WIDE), atol=1e-3)


def test_a_model_for_another_number_of_bands_is_refused():
    with pytest.raises(SRDataError, match=r"takes 2 bands, and the image has 4.*--bands"):
        enlarge_levels(like_bicubic(2, True, []), WIDE)
