"""A file that is cut short between reads. Each runs in its own process, which SIGBUS would kill."""

import shutil

import pytest
from helpers import python
from systems import NEEDS_CHANGING_OPEN_FILES

import srdata

pytestmark = NEEDS_CHANGING_OPEN_FILES


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["compact", "classic"])
def test_copying_over_a_file_between_batches_is_an_error(images, layout):
    srdata.prepare(images, "first.h5", with_aug=True, layout=layout)
    srdata.prepare(images / "img02.png", "other.h5")
    code = """
import shutil, srdata
from torch.utils.data import DataLoader
for kind, options in ((DataLoader, {}), (srdata.PatchLoader, {"jobs": 1})):
    shutil.copyfile("first.h5", "a.h5")
    try:
        for _ in kind(srdata.H5PatchDataset("a.h5"), 16, **options):
            shutil.copyfile("other.h5", "a.h5")
    except srdata.SRDataError as error:
        print(error)
"""
    assert python(code).count("a.h5 was rebuilt or changed while this dataset was in use") == 2


@pytest.mark.parametrize("layout", ["compact", "classic"])
def test_a_test_set_that_is_cut_short_between_images_is_an_error(images, layout):
    srdata.prepare(images, "a.h5", eval=True, layout=layout)
    code = """
import os, srdata
from srdata.store.open import open_reader
reader = open_reader("a.h5")
reader.pair(0)
os.truncate("a.h5", 0)
try:
    reader.pair(1)
except srdata.SRDataError as error:
    print(error)
"""
    assert "a.h5 was rebuilt or changed while it was being read" in python(code)


@pytest.mark.parametrize("to", ["classic", "images"])
def test_an_export_of_a_file_that_is_cut_short_writes_nothing(patch_file, to):
    shutil.copy(patch_file, "a.h5")
    code = """
import os, sys, srdata
try:
    srdata.export("a.h5", "out", to=sys.argv[1], progress=lambda *_: os.truncate("a.h5", 0))
except srdata.SRDataError as error:
    print(error, [name for _, _, names in os.walk(".") for name in names])
"""
    assert python(code, to).endswith("to another name. ['a.h5']\n")
