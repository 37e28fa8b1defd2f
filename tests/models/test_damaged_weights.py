import random
from pathlib import Path

import numpy as np
import pytest
import torch
from classic_networks import classic_weights
from helpers import DATA, same

from srdata import SRDataError, models


@pytest.mark.slow
def test_a_flipped_bit_is_refused_or_changes_nothing():
    state, _ = classic_weights("srcnn-915")
    torch.save(state, "a.pth")
    sound = Path("a.pth").read_bytes()
    bits = random.Random(0).sample(range(8 * len(sound)), 100)
    entry = sound.rindex(b"PK\1\2", 0, sound.rindex(b"data/0"))  # In the zip's directory.
    refused = 0
    for bit in [*bits, *range(8 * entry, 8 * (entry + 54))]:
        damaged = bytearray(sound)
        damaged[bit // 8] ^= 1 << bit % 8
        Path("a.pth").write_bytes(damaged)
        try:
            assert same(models.load("a.pth").state_dict().values(), state.values())
        except SRDataError as error:
            refused += "damaged" in str(error)
    assert refused > 100


def test_a_file_saved_without_checksums_loads():
    state, _ = classic_weights("srcnn")
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state, "a.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert same(models.load("a.pth").state_dict().values(), state.values())


@pytest.mark.parametrize("key", ["version", "arch", "scales", "state_dict"])
@pytest.mark.parametrize("value", ["missing", None, "x", 0, [], ["3"], torch.ones(2)])
def test_a_missing_or_mistyped_key_is_named(key, value):
    saved = torch.load(DATA / "v1/checkpoint.pt", weights_only=True) | {key: value}
    if isinstance(value, str) and value == "missing":
        del saved[key]
    torch.save(saved, "a.pt")
    with pytest.raises(SRDataError, match=f"damaged or edited.* {key}"):
        models.load("a.pt")


def test_other_kinds_of_file_are_named_with_advice_for_weights():
    Path("a.pth").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    Path("a.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(200))
    np.savez("a.npz", weight=np.ones(3))
    for name, message in (
        ("a.pth", "Git LFS pointer.*git lfs pull"),
        ("a.mat", "MATLAB.*torch.save"),
        ("a.npz", "NumPy.*torch.save"),
    ):
        with pytest.raises(SRDataError, match=message):
            models.load(name)
