import numpy as np
import pytest

from srdata.pixels.levels import Storable


@pytest.mark.parametrize(
    ("dtype", "marks", "given", "expected"),
    [
        ("i2", [], [-4e4, -1.6, 2.5, 4e4], [-32768, -2, 3, 32767]),
        ("i2", [0], [-0.4, 0.4, 1.2], [-1, 1, 1]),
        ("u1", [0], [-20, 0.2], [1, 1]),
        ("u1", [255], [254.7, 300], [254, 254]),
        ("u1", [0, 1], [-3, 0.9, 1.2], [2, 2, 2]),
        ("i8", [], [1e19], [2**63 - 1024]),
        ("f2", [], [1e6, 0.25], [65504, 0.25]),
        ("?", [], [-0.2, 0.4, 0.6, 1.3], [0, 0, 1, 1]),
    ],
)
def test_values_go_to_the_nearest_in_their_type_that_is_no_mark(dtype, marks, given, expected):
    stored = Storable.of(np.dtype(dtype)).nearest(np.array(given, float), marks)
    np.testing.assert_array_equal(stored, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("mark", [0, -9999])
def test_a_float_steps_just_off_a_mark(mark):
    (stored,) = Storable.of(np.dtype("f4")).nearest(np.array([mark + 1e-50]), [mark])
    assert 0 < abs(stored - mark) <= 1e-30 + 1e-5 * abs(mark)


def test_scaled_integers_step_off_a_mark_by_their_slope():
    storable = Storable.of(np.dtype("u1")).scaled(0.5, -10, np.dtype("f4"))
    stored = storable.nearest(np.array([-11, -0.2, 0.1, 3.3, 500]), [0])
    assert stored.tolist() == [-10, -0.5, 0.5, 3.5, 117.5]
