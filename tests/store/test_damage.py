import hashlib
import json
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import cli, same
from hypothesis import given, settings
from hypothesis import strategies as st

import srdata
from srdata import H5PatchDataset, SRDataError


@pytest.fixture(scope="module")
def sound(images):
    options = {"preset": "fsrcnn", "aug_factors": [1, 0.6], "aug_flip": True, "min_std": 8}
    return Path(srdata.prepare(images, images.parent / "sound.h5", **options).path)


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def rewrite(source, name, change):
    """Change one dataset, and forge the checksum so that only the deeper checks can object."""
    shutil.copy(source, "bad.h5")
    with h5py.File("bad.h5", "r+") as file:
        values = change(file[name][()])
        del file[name]
        file[name] = values
        digest = hashlib.sha256(file.attrs["content_id"])
        for key in ("planes", "kept", "sources", "manifest"):
            digest.update(file[key][()].tobytes())
        file.attrs["metadata_sha256"] = np.bytes_(digest.hexdigest())


def read_pairs(path):
    """Read in NumPy, whose bounds checks raise IndexError where the kernel would stray."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SRDATA_NO_NUMBA", "1")
        dataset = H5PatchDataset(path)
    pairs = next(iter(srdata.PatchLoader(dataset, min(len(dataset), 5000), True)))
    srdata.info(path), dataset.locate(-1), dataset.split(0.5)
    return pairs


def outcome(path, sound):
    """Return "refused", "same" or "different". Any error but ours fails the test."""
    try:
        pairs = read_pairs(path)
    except SRDataError:
        return "refused"
    return "same" if same(pairs, read_pairs(sound)) else "different"


@pytest.mark.parametrize("layout", ["compact", "classic"])
def test_verify_finds_one_flipped_bit_and_names_its_source(images, layout):
    srdata.prepare(images, "a.h5", layout=layout)
    assert cli("verify", "a.h5").exit_code == 0
    with h5py.File("a.h5") as file:
        pixels = file["pixels" if layout == "compact" else "hr"]
        last_value = pixels.id.get_offset() + pixels.nbytes - pixels.dtype.itemsize
    flip("a.h5", last_value)
    result = cli("verify", "a.h5", "--json")
    assert result.exit_code == 1
    (problem,) = json.loads(result.stdout)["problems"]
    assert problem.startswith("img03.png")
    with pytest.raises(SRDataError, match=r"img03\.png"):
        srdata.export("a.h5", "copy.h5")


def test_verify_finds_nan_in_a_compact_file(eval_file):
    rewrite(eval_file, "pixels", lambda values: np.r_[np.float32("nan"), values[1:]])
    assert any("img00.png: has NaN" in problem for problem in srdata.verify("bad.h5").problems)


@pytest.mark.parametrize("keep", [0, 7, 100, 5000, -2000, -1])
def test_a_truncated_file_is_refused_and_not_extended(sound, keep):
    data = sound.read_bytes()[:keep]
    Path("cut.h5").write_bytes(data)
    with pytest.raises(SRDataError, match=r"cut\.h5"):
        H5PatchDataset("cut.h5")
    assert Path("cut.h5").read_bytes() == data


def test_a_newer_format_asks_for_an_upgrade(sound):
    shutil.copy(sound, "new.h5")
    with h5py.File("new.h5", "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(SRDataError, match=r"version 4.*Upgrade"):
        H5PatchDataset("new.h5")


@pytest.mark.slow
def test_a_flipped_bit_outside_the_pixels_is_refused_or_harmless(sound):
    with h5py.File(sound) as file:
        start = file["pixels"].id.get_offset()
        end = start + file["pixels"].nbytes
    draw, outcomes = random.Random(0), set()
    for offset in draw.sample([*range(start), *range(end, sound.stat().st_size)], 300):
        shutil.copy(sound, "bad.h5")
        flip("bad.h5", offset, draw.randrange(8))
        outcomes.add(outcome("bad.h5", sound))
    assert outcomes == {"refused", "same"}  # Padding is harmless.


def test_a_forgery_that_changes_nothing_is_read(sound):
    rewrite(sound, "manifest", lambda text: text)
    assert (outcome("bad.h5", sound), srdata.verify("bad.h5").ok) == ("same", True)


numbers = st.integers(-3, 120) | st.sampled_from([2**31, 2**32, 2**62, 2**63 - 1, -(2**63)])
junk = numbers | st.floats() | st.text(max_size=3) | st.none() | st.booleans()
junk = junk | st.lists(junk, max_size=3) | st.just({})


@pytest.mark.slow
@settings(max_examples=200)
@given(row=st.integers(0, 7), column=st.integers(3, 8), value=numbers)
def test_any_forged_offset_or_size_is_refused(sound, row, column, value):
    def change(planes):
        planes[row, column] = value if planes[row, column] != value else value + 1
        return planes

    rewrite(sound, "planes", change)
    with pytest.raises(SRDataError, match="damaged"):
        H5PatchDataset("bad.h5")


@pytest.mark.slow
@settings(max_examples=400)
@given(data=st.data(), name=st.sampled_from(["manifest", "manifest", "sources"]), value=junk)
def test_forged_metadata_is_refused_harmless_or_fails_verify(sound, data, name, value):
    def change(text):
        parent = node = top = json.loads(text.tobytes())
        while (
            isinstance(node, (dict, list))
            and node
            and (node is top or data.draw(st.integers(0, 5)))
        ):
            key = data.draw(
                st.sampled_from(list(node if isinstance(node, dict) else range(len(node))))
            )
            parent, node = node, node[key]
        if data.draw(st.integers(0, 5)):
            parent[key] = value
        else:
            del parent[key]
        return np.frombuffer(json.dumps(top).encode(), np.uint8)

    rewrite(sound, name, change)
    verified = srdata.verify("bad.h5").ok
    assert (outcome("bad.h5", sound), verified) != ("different", True)


@pytest.mark.parametrize("name", ["pixels", "planes", "kept", "manifest"])
@pytest.mark.parametrize(
    "change",
    [lambda a: a[:-1], lambda a: a.astype("f8"), lambda a: a.ravel()[0], lambda a: a[:0]],
    ids=["short", "floats", "scalar", "empty"],
)
def test_a_dataset_of_the_wrong_form_is_refused(sound, name, change):
    rewrite(sound, name, change)
    with pytest.raises(SRDataError, match=r"bad\.h5 is damaged"):
        H5PatchDataset("bad.h5")


def test_kept_bits_past_the_last_cell_are_refused(sound):
    rewrite(sound, "kept", lambda kept: kept | 255)
    with pytest.raises(SRDataError, match="outside their planes"):
        H5PatchDataset("bad.h5")


@pytest.mark.parametrize("kind", ["virtual", "link", "storage", "unwritten", "half written"])
def test_data_that_is_elsewhere_or_missing_is_refused(kind):
    shape = (4, 5, 5)
    with h5py.File("other.h5", "w") as other:
        other["hr"] = np.full(shape, 200, "f4")
    with h5py.File("a.h5", "w") as file:
        file["lr"] = np.full(shape, 200, "f4")
        if kind == "virtual":
            layout = h5py.VirtualLayout(shape, "f4")
            layout[:] = h5py.VirtualSource("gone.h5", "hr", shape)
            file.create_virtual_dataset("hr", layout)
        elif kind == "link":
            file["hr"] = h5py.ExternalLink("other.h5", "hr")
        elif kind == "storage":
            file.create_dataset("hr", shape, "f4", external=[("other.h5", 0, 400)])
        elif kind == "unwritten":
            file.create_dataset("hr", shape, "f4")
        else:
            file.create_dataset("hr", shape, "f4", chunks=(1, 5, 5))[:2] = 200
    with pytest.raises(SRDataError, match=r"other files|never written"):
        H5PatchDataset("a.h5", value_range=255)
