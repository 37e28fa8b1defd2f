"""One contract for every reader, and the files of other tools."""

import json
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import torch
from helpers import cli, everything, joined, same
from PIL import Image
from torch.utils.data import DataLoader

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError
from srdata.store.classic import reader as classic_reader


def save(arrays, path="a.h5", **options):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options)
    return path


def channels_last(array):
    return np.moveaxis(array, 1, 3)


WRITERS = {
    "lr-hr": lambda lr, hr: save({"lr": lr[:, 0] * 255, "hr": hr[:, 0] * 255}),
    "lr-hr uint8": lambda lr, hr: save(
        {"lr": (lr * 255).round().astype("u1"), "hr": (hr * 255).round().astype("u1")}
    ),
    "caffe": lambda lr, hr: save({"data": lr, "label": hr}, chunks=(16, 1, 21, 21)),
    "keras": lambda lr, hr: save({"data": lr, "label": hr}, compression="gzip"),
    "big endian": lambda lr, hr: save({"data": lr.astype(">f4"), "label": hr.astype(">f4")}),
    "tensorflow": lambda lr, hr: save(
        {"data": channels_last(lr).astype("f8"), "label": channels_last(hr).astype("f8")}
    ),
    "our compact": lambda lr, hr: "compact.h5",
    "our classic": lambda lr, hr: srdata.export("compact.h5", "a.h5", to="classic").path,
    "our caffe": lambda lr, hr: srdata.export("compact.h5", "a.h5", to="caffe").path,
}


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_every_patch_reader_keeps_the_contract(images, writer):
    srdata.prepare(images, "compact.h5", label_border=6)
    expected = everything(H5PatchDataset("compact.h5"))
    path = WRITERS[writer](*(tensor.numpy() for tensor in expected))
    dataset = H5PatchDataset(path)
    dataset[0][0].zero_()  # A sample is the caller's own.
    samples = everything(pickle.loads(pickle.dumps(dataset)))
    torch.testing.assert_close(samples, expected, rtol=0, atol=1e-7)
    assert same(everything(dataset), samples)
    for loader in (DataLoader(dataset, 7, num_workers=1), srdata.PatchLoader(dataset, 7)):
        assert same(joined(loader), samples)
    facts = srdata.info(path)
    assert (facts.pairs, facts.lr_shape, facts.hr_shape) == (len(dataset), (1, 33, 33), (1, 21, 21))
    assert len(facts.content_id) == 32
    assert srdata.verify(path).ok
    assert srdata.check(dataset).samples == len(dataset)
    assert len(srdata.preview(path, "sheet.png").indices) == 12
    srdata.export(path, "again.h5")
    torch.testing.assert_close(everything(H5PatchDataset("again.h5")), samples, rtol=0, atol=1e-7)
    lr, hr = everything(H5PatchDataset(path, flips=True))
    assert not lr.equal(samples[0])
    assert (lr[..., 6:-6, 6:-6] - hr).abs().mean() < 0.05
    with pytest.raises(SRDataError, match="H5PatchDataset"):
        H5EvalDataset(path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["compact", "ours", "theirs", "gzip"])
def test_every_image_reader_keeps_the_contract(kind):
    rng = np.random.default_rng(0)
    for number in range(12):
        Image.fromarray(rng.integers(0, 256, (9 + 3 * number, 12), "u1")).save(f"{number:02d}.png")
    path = srdata.prepare(".", "compact.h5", preset="fsrcnn", eval=True).path
    expected = list(H5EvalDataset(path))
    if kind == "ours":
        path = srdata.export(path, "a.h5").path
    elif kind != "compact":
        arrays = {
            f"{key}/{number}": plane[0].numpy() * 255
            for number, pair in enumerate(expected)
            for key, plane in zip(("lr", "hr"), pair, strict=True)
        }
        path = save(arrays, compression="gzip" if kind == "gzip" else None)
    read = [(lr[0], hr[0]) for lr, hr in DataLoader(H5EvalDataset(path), num_workers=1)]
    torch.testing.assert_close(read, expected, rtol=0, atol=1e-7)  # So "10" comes after "9".
    assert (srdata.info(path).kind, srdata.info(path).pairs) == ("images", 12)
    assert srdata.verify(path).ok
    assert len(srdata.preview(path, "sheet.png", count=3).indices) == 3
    with pytest.raises(SRDataError, match="H5EvalDataset"):
        H5PatchDataset(path)


UNIT = np.random.default_rng(0).random((6, 1, 8, 8), "f4")


def test_a_chunked_file_too_large_to_hold_is_read_in_each_worker(monkeypatch):
    monkeypatch.setattr(classic_reader, "HELD_IN_MEMORY", 0)
    dataset = H5PatchDataset(save({"data": UNIT, "label": UNIT}, compression="gzip"))
    loader = DataLoader(dataset, 3, sampler=[4, 0, 0, 1, 2, 3], num_workers=2)
    np.testing.assert_array_equal(joined(loader)[0], UNIT[[4, 0, 0, 1, 2, 3]])


def test_overshoot_is_read_as_stored_and_info_shows_what_was_inferred():
    wide = channels_last(UNIT * 1.1 - 0.04)
    save({"data": wide, "label": wide})
    np.testing.assert_array_equal(H5PatchDataset("a.h5")[2][0][0], wide[2, ..., 0])
    facts = json.loads(cli("info", "a.h5", "--json").stdout)
    assert (facts["keys"], facts["axes"], facts["value_range"]) == (
        ["data", "label"],
        "NHWC",
        [0, 1],
    )
    assert srdata.verify("a.h5").ok


@pytest.mark.parametrize(
    ("lr", "hr", "value_range"),
    [
        (UNIT * 6, UNIT * 6, 6),
        (UNIT * 4095, UNIT * 4095, (0, 4095)),
        (UNIT * 2 - 1, UNIT * 2 - 1, (-1, 1)),
        (UNIT, UNIT * 255, 1),
    ],
)
def test_an_ambiguous_range_is_asked_for(lr, hr, value_range):
    save({"lr": lr, "hr": hr})
    with pytest.raises(SRDataError, match="value_range="):
        H5PatchDataset("a.h5")
    read = everything(H5PatchDataset("a.h5", value_range=value_range))[0]
    np.testing.assert_allclose(read, UNIT, atol=1e-6)


def test_unknown_or_ambiguous_keys_are_listed_and_can_be_given():
    save({"x": UNIT, "y": UNIT, "model_weights/conv": [1.0]})
    with pytest.raises(SRDataError, match=r"keys are: model_weights, x, y.*keys="):
        H5PatchDataset("a.h5")
    assert len(H5PatchDataset("a.h5", keys=("x", "y"))) == 6
    assert cli("info", "a.h5", "--keys", "x,y", "--value-range", "0:1").exit_code == 0
    save(dict.fromkeys(["lr", "hr", "data", "label"], UNIT))
    with pytest.raises(SRDataError, match="both"):
        H5PatchDataset("a.h5")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": UNIT, "label": np.arange(6)}, "not plainly images"),
        ({"lr": UNIT, "hr": UNIT[:5]}, "6 inputs but 5 labels"),
        ({"lr": UNIT[:0], "hr": UNIT[:0]}, "no pairs"),
        ({"lr/0": UNIT[0, 0], "hr/1": UNIT[0, 0]}, "only one of its two groups"),
        ({"lr": UNIT, "hr/0": UNIT[0, 0]}, "no array of numbers"),
    ],
)
def test_arrays_that_are_not_pairs_are_refused(arrays, message):
    with pytest.raises(SRDataError, match=message):
        srdata.info(save(arrays))


def test_verify_names_the_bad_pairs_of_another_tools_file():
    label = UNIT.copy()
    label[4, 0, 1, 1], label[2, 0, 0, 0] = np.nan, 1.4
    nan, outside = srdata.verify(save({"data": UNIT, "label": label})).problems
    assert nan.endswith("NaN or infinite values in 1 pair: 4.")
    assert outside.endswith("out of range in 1 pair: 2.")


def test_features_that_need_planes_say_so():
    save({"data": UNIT, "label": UNIT})
    for options in ({"patch_size": 4}, {"random_crop": True}):
        with pytest.raises(SRDataError, match="no planes"):
            H5PatchDataset("a.h5", **options)
    with pytest.raises(SRDataError, match="split by source"):
        H5PatchDataset("a.h5").split(0.5)


def test_our_classic_file_is_read_by_its_values_once_someone_rescales_it(images):
    expected = everything(H5PatchDataset(srdata.prepare(images, "a.h5", layout="classic").path))
    with h5py.File("a.h5", "r+") as file:
        for array in file.values():
            array[...] = array[()] / 255
    assert same(everything(H5PatchDataset("a.h5")), expected)


def test_verify_notices_a_file_that_was_never_finished():
    half = np.concatenate([UNIT, 0 * UNIT])
    (problem,) = srdata.verify(save({"data": half, "label": half})).problems
    assert "never finished" in problem


@pytest.mark.slow
def test_compressed_images_are_not_kept_once_read():
    image = np.full((500, 500), 200, "f4")
    names = [f"{key}/{number}" for key in ("lr", "hr") for number in range(40)]
    save(dict.fromkeys(names, image), compression="gzip")
    tracemalloc.start()
    try:
        dataset = H5EvalDataset("a.h5")
        assert sum(hr.numel() for _, hr in dataset) == 40 * image.size
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 4 * image.nbytes


@pytest.mark.parametrize(("precision", "offset"), [(12, 4), (12, 0), (16, 0)])
def test_integers_with_a_bit_offset_or_padding_read_as_their_values(precision, offset):
    values, kind = (UNIT * 4095).astype("u2"), h5py.h5t.STD_U16LE.copy()
    kind.set_precision(precision)
    kind.set_offset(offset)
    with h5py.File("a.h5", "w") as file:
        for key in (b"lr", b"hr"):
            dataset = h5py.h5d.create(file.id, key, kind, h5py.h5s.create_simple(values.shape))
            h5py.Dataset(dataset)[...] = values
    read = everything(H5PatchDataset("a.h5", value_range=4095))[0]
    np.testing.assert_allclose(read * 4095, values, atol=0.01)


def test_a_missing_filter_plugin_is_named_and_not_called_damage():
    with h5py.File("a.h5", "w") as file:
        for key in ("lr", "hr"):
            unknown = {"compression": 511, "allow_unknown_filter": True, "chunks": UNIT.shape}
            dataset = file.create_dataset(key, UNIT.shape, "f4", **unknown)
            dataset.id.write_direct_chunk((0, 0, 0, 0), b"packed")
    for line in (["info", "a.h5"], ["verify", "a.h5"]):
        printed = cli(*line).output
        assert ("filter 511" in printed, "hdf5plugin" in printed, "damaged" in printed) == (
            True,
            True,
            False,
        )


def test_a_matlab_hdf5_file_is_named_and_opens_with_keys():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["x"] = file["y"] = UNIT
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    with pytest.raises(SRDataError, match=r"MATLAB \.mat file with the variables x, y.*--keys"):
        H5PatchDataset("a.mat")
    np.testing.assert_array_equal(everything(H5PatchDataset("a.mat", keys=("x", "y")))[0], UNIT)
