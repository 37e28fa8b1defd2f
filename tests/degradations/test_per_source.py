import json

import h5py
import numpy as np
import pytest
from helpers import photo, put_image
from PIL import Image

import srdata
from srdata import H5EvalDataset, imresize


def degraded(source, **options):
    srdata.prepare(source, "a.h5", preset="fsrcnn", eval=True, scale=2, **options)
    with h5py.File("a.h5") as file:
        records = json.loads(file["sources"][()].tobytes())
    return [[t[0].numpy() * 255 for t in pair] for pair in H5EvalDataset("a.h5")], records


def test_each_degradation_does_what_it_says_to_lr_alone():
    from scipy.ndimage import gaussian_filter

    put_image("in/a.png", photo(160, 200)[..., 1] // 2 + 64)
    ((clean, hr),), _ = degraded("in")
    ((noisy, same_hr),), _ = degraded("in", noise=5)
    np.testing.assert_array_equal(hr, same_hr)
    assert (noisy - clean).std() == pytest.approx(5, rel=0.03)
    ((blurred, _),), _ = degraded("in", blur=1.5)
    np.testing.assert_allclose(blurred, imresize(gaussian_filter(hr, 1.5), 0.5), atol=0.01)
    Image.fromarray(np.floor(clean + 0.5001).astype(np.uint8)).save("lr.jpg", quality=30)
    ((packed, _),), _ = degraded("in", jpeg=30)
    np.testing.assert_allclose(packed, Image.open("lr.jpg"), atol=0.001)


def test_spans_are_drawn_for_each_source_from_the_seed_and_recorded(images):
    clean, _ = degraded(images)
    pairs, records = degraded(images, noise="2:10", seed=1)
    sigmas = [record["noise"] for record in records]
    assert len(set(sigmas)) == 4
    assert all(2 <= sigma <= 10 for sigma in sigmas)
    measured = [(noisy[0] - plain[0]).std() for noisy, plain in zip(pairs, clean, strict=True)]
    assert measured == pytest.approx(sigmas, rel=0.1)
    assert degraded(images / "img02.png", noise=(2, 10), seed=1)[1][0]["noise"] == sigmas[2]
    assert degraded(images, noise="2:10", seed=2)[1][2]["noise"] != sigmas[2]
