"""Files as each released format version wrote them. Every later release must read them whole."""

import json

import numpy as np
import pytest
import torch
from helpers import DATA

import srdata

V1 = DATA / "v1"
FILES = json.loads((V1 / "files.json").read_text())


def check_pairs(dataset, name):
    with np.load(V1 / "expected.npz") as expected:
        for side, tensors in zip(("lr", "hr"), zip(*dataset, strict=True), strict=True):
            values = torch.cat([tensor.flatten() for tensor in tensors])
            np.testing.assert_array_equal(values, expected[f"{name}_{side}"])


@pytest.mark.parametrize("name", FILES)
def test_a_version_1_file_opens_whole(name):
    path, facts = V1 / f"{name}.h5", FILES[name]
    found = srdata.info(path)
    assert (found.pairs, found.content_id) == (facts["pairs"], facts["content_id"])
    assert srdata.verify(path).ok
    dataset = srdata.H5EvalDataset if facts["options"].get("eval") else srdata.H5PatchDataset
    check_pairs(dataset(path), name)


@pytest.mark.parametrize("name", FILES)
def test_the_same_recipe_still_gives_the_same_pixels(name):
    built = srdata.prepare(V1 / "images", **FILES[name]["options"])
    assert built.content_id == FILES[name]["content_id"]


def test_version_1_shards_open_and_merge():
    shards = [V1 / "shard1.h5", V1 / "shard0.h5"]
    check_pairs(srdata.H5PatchDataset(shards), "compact_patches")
    assert srdata.merge(shards, "a.h5").content_id == FILES["compact_patches"]["content_id"]


def test_a_version_1_checkpoint_gives_its_output():
    with np.load(V1 / "expected.npz") as expected, torch.no_grad():
        output = srdata.models.load(V1 / "checkpoint.pt")(torch.tensor(expected["network_input"]))
        np.testing.assert_allclose(output, expected["network_output"], atol=1e-5)


V2 = DATA / "v2"
V2_FILES = json.loads((V2 / "files.json").read_text())


@pytest.mark.parametrize("name", V2_FILES)
def test_a_version_2_file_opens_whole_and_draws_the_same(name):
    path, facts = V2 / f"{name}.h5", V2_FILES[name]
    assert (srdata.info(path).format_version, srdata.verify(path).ok) == (2, True)
    kind = srdata.H5EvalDataset if facts["options"].get("eval") else srdata.H5PatchDataset
    dataset = kind(path)
    lr, hr = (torch.cat([t.flatten() for t in side]) * 255 for side in zip(*dataset, strict=True))
    assert [getattr(dataset.locate(i), "draws", None) for i in range(len(dataset))] == facts[
        "draws"
    ]
    with np.load(V2 / "expected.npz") as expected:
        np.testing.assert_array_equal(hr.round(), expected[f"{name}_hr"])
        # Another OpenCV or CPU may round a value the other way, and so change a JPEG block.
        assert np.median(np.abs(lr.round().numpy() - expected[f"{name}_lr"])) == 0


@pytest.mark.parametrize("kind", [srdata.H5PatchDataset, srdata.H5EvalDataset])
def test_a_version_2_file_of_measurements_opens_whole(kind):
    """Both files were built from ``scene``, of which they keep bands 3 and 1."""
    path = V2 / ("measured.h5" if kind is srdata.H5PatchDataset else "measured_eval.h5")
    dataset, found = kind(path), srdata.info(path)
    assert (found.format_version, found.missing, srdata.verify(path).ok) == (2, 2, True)
    assert len(dataset) == (36 if kind is srdata.H5PatchDataset else 1)
    scene = np.load(V2 / "scene.npy")[[2, 0]]
    for index, (_, hr) in enumerate(dataset):
        at, present = dataset.locate(index), hr.isfinite().numpy()
        wanted = scene[:, at.y : at.y + hr.shape[1], at.x : at.x + hr.shape[2]]
        assert present.mean() > 0.7
        np.testing.assert_allclose(dataset.to_units(hr)[present], wanted[present], atol=0.02)
