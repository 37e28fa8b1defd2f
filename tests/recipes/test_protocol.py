import numpy as np
import pytest
from helpers import cli, everything, photo, slow_luma, slow_resize
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import srdata
from srdata import H5EvalDataset, H5PatchDataset


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "pairs"),
    [
        ({"preset": "srcnn"}, 21_884),
        ({"preset": "espcn"}, 2_701),
        ({"preset": "fsrcnn"}, 57_869),
        ({"preset": "fsrcnn", "with_aug": True}, 742_280),
        ({"preset": "fsrcnn", "with_aug": True, "scale": 2}, 3_698_808),
    ],
)
def test_t91_gives_the_classic_pair_counts(reference, options, pairs):
    assert srdata.prepare(reference / "T91", **options).pairs == pairs


@pytest.mark.slow
@settings(max_examples=60)
@given(
    height=st.integers(50, 70),
    width=st.integers(50, 70),
    scale=st.integers(2, 5),
    patch=st.integers(3, 6),
    stride=st.integers(2, 9),
    border=st.integers(0, 1),
    upsampled=st.booleans(),
    factor=st.sampled_from([1, 0.9, 0.7]),
    rotations=st.lists(st.sampled_from([0, 90, 180, 270]), min_size=1, max_size=2, unique=True),
    flip=st.booleans(),
)
def test_every_pair_is_the_aligned_cut_of_the_paper_protocol(
    height, width, scale, patch, stride, border, upsampled, factor, rotations, flip
):
    rgb = photo(height, width)
    Image.fromarray(rgb).save("one.png")
    geometry = {"patch_size": patch, "stride": stride, "label_border": border}
    augmentation = {"aug_factors": [factor], "aug_rotations": rotations, "aug_flip": flip}
    common = {"scale": scale, "preset": "srcnn" if upsampled else "fsrcnn", "dtype": "float32"}
    srdata.prepare("one.png", "out.h5", **common, **geometry, **augmentation)
    rows, columns = (int(side * factor) // scale * scale for side in (height, width))
    unrounded = slow_resize(slow_luma(rgb), factor, (rows, columns))
    hr = np.floor(unrounded + 0.5)
    lr = slow_resize(hr, 1 / scale)
    lr, ratio = (slow_resize(lr, scale), 1) if upsampled else (lr, scale)
    label = patch * ratio - 2 * border
    expected = [
        [
            np.rot90(cut, degrees // 90)[:, ::mirror]
            for cut in (
                lr[y : y + patch, x : x + patch],
                unrounded[y * ratio + border :, x * ratio + border :][:label, :label],
            )
        ]
        for mirror in ([1, -1] if flip else [1])
        for degrees in rotations
        for y in range(0, lr.shape[0] - patch + 1, stride)
        for x in range(0, lr.shape[1] - patch + 1, stride)
    ]
    inputs, labels = (t[:, 0].numpy() * 255 for t in everything(H5PatchDataset("out.h5")))
    # After a factor, a value within 1e-4 of a half may round either way.
    np.testing.assert_allclose(inputs, [e[0] for e in expected], atol=0.001 if factor == 1 else 0.3)
    np.testing.assert_allclose(labels, [e[1] for e in expected], atol=0.501)
    np.testing.assert_allclose(labels, labels.round(), atol=1e-4)


def test_rgb_lr_is_the_eight_bit_resize_and_vdsr_holds_each_scale(images):
    srdata.prepare(images, "rgb.h5", preset="edsr", eval=True)
    lr, hr = ((t * 255).round().permute(1, 2, 0).numpy() for t in H5EvalDataset("rgb.h5")[0])
    np.testing.assert_array_equal(hr, photo(69, 90))
    np.testing.assert_array_equal(lr, srdata.imresize(photo(69, 90), 1 / 3))
    assert (
        cli("prepare", "--images-dir", images, "--preset", "vdsr", "--scale", 2, 4).exit_code == 0
    )
    mixed = H5PatchDataset("photos_vdsr_x2-4.h5")
    for scale in (2, 4):
        alone = H5PatchDataset(srdata.prepare(images, preset="vdsr", scale=scale).path)
        ours = [mixed[i][0].tolist() for i in range(len(mixed)) if mixed.locate(i).scale == scale]
        assert ours == everything(alone)[0].tolist()
