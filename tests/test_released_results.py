import json

import pytest
from helpers import DATA
from released_results import KINDS, results_for

RELEASED = json.loads((DATA / "released" / "results.json").read_text())


def nearly(value):
    """The recorded scores and floats have nine digits."""
    if isinstance(value, list):
        return list(map(nearly, value))
    return value if isinstance(value, str) else pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_scores_and_enlarged_images_are_as_released(kind):
    results = results_for(kind)
    assert list(results) == list(RELEASED[kind])
    for name, released in RELEASED[kind].items():
        if name.startswith("prepare"):
            assert results[name] == released, name
        else:
            assert results[name] == nearly(released), name
