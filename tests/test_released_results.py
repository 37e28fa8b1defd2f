import json

import pytest
from helpers import DATA
from released_results import KINDS, results_for

RELEASED = json.loads((DATA / "released" / "results.json").read_text())


def nearly(value, slack):
    """The recorded scores and floats have nine digits. A sum of levels may be out by ``slack``."""
    if not isinstance(value, list):
        return value if isinstance(value, str) else pytest.approx(value, rel=1e-6)
    if len(value) > 4 and all(isinstance(each, int) for each in value):  # Not a shape.
        return pytest.approx(value, abs=slack)
    return [nearly(each, slack) for each in value]


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_scores_and_enlarged_images_are_as_released(kind, monkeypatch):
    """Since then, a result keeps to its range's limits, and a PNG to 16 bits of colour."""
    monkeypatch.setattr("srdata.inference.predict._limits", lambda image: None)
    results = results_for(kind)
    assert list(results) == list(RELEASED[kind])
    for name, released in RELEASED[kind].items():
        if name.startswith("prepare"):
            assert results[name] == released, name
        elif not (kind == "16-bit colour" and name.startswith("upscale") and "array" not in name):
            # The release enlarged in float32, which rounds a pixel on a tie either way.
            slack = 1 if name.startswith("upscale") else 0
            assert results[name] == nearly(released, slack), name
