"""A method's folder under ``--save-dir`` holds one network's outputs, and all of them."""

from pathlib import Path

import pytest
import torch
from helpers import write_images

import srdata
from srdata import SRDataError, SRDataWarning


@pytest.fixture(autouse=True)
def two_runs(in_scratch_folder):
    write_images("one", [(40, 40)] * 3), write_images("two", [(30, 30)] * 2)
    for seed, run in enumerate("ab"):
        torch.manual_seed(seed)
        Path(run).mkdir()
        torch.save(srdata.models.ESPCN(2).state_dict(), f"{run}/last.pt")


def save(run, test_set="one", **options):
    srdata.evaluate(test_set, weights=f"{run}/last.pt", model_range=1, save_dir="kept", **options)


def kept():
    return {path: path.read_bytes() for path in Path("kept").rglob("*") if path.is_file()}


def stop_after_two(done, total):
    if done == 2:
        raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore:.*other weights")
def test_an_interrupted_run_leaves_the_folder_as_it_was():
    with pytest.raises(KeyboardInterrupt):
        save("a", progress=stop_after_two)
    assert not Path("kept/last").exists()
    save("a")
    before = kept()
    with pytest.raises(KeyboardInterrupt):
        save("b", progress=stop_after_two)
    assert kept() == before


def test_the_same_weights_add_a_set_and_the_users_files_stay():
    save("a")
    Path("kept/last/notes.txt").write_text("mine")
    before = kept()
    save("a", "two")
    assert before.items() < kept().items() and len(kept()) == len(before) + 2


def test_other_weights_replace_all_the_outputs_or_none():
    save("a")
    before = kept()
    with pytest.raises(SRDataError, match=r"outputs of other weights.*--name"):
        save("b", "two")
    assert kept() == before
    with pytest.warns(SRDataWarning, match="held the outputs of other weights"):
        save("b")
    assert kept().keys() == before.keys() and not kept().items() & before.items()
