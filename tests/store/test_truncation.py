"""A file that is cut short in mid-read. Each runs in its own process, which SIGBUS would kill."""

import shutil
import signal
import subprocess
import sys

import pytest
from helpers import python
from systems import NEEDS_CHANGING_OPEN_FILES

import srdata

pytestmark = NEEDS_CHANGING_OPEN_FILES

COPY_OVER = """
import os, shutil, sys, threading, time, srdata
from srdata.store.opening import open_reader
import numpy as np

def copy_over():
    time.sleep(0.02)
    shutil.copyfile("other.h5", "a.h5")

for attempt in range(10):
    shutil.copyfile("first.h5", "a.h5")
    reader = open_reader("a.h5")
    reader.accelerate()
    every = np.arange(len(reader))
    expected = reader.batch(every)[1]
    copying = threading.Thread(target=copy_over)
    copying.start()
    try:
        while True:
            # Pairs at the end lie beyond the end of the other file.
            assert (reader.batch(every)[1][-1] == expected[-1]).all()
    except srdata.SRDataError as error:
        print(error)
    copying.join()
"""


@pytest.mark.parametrize(
    ("layout", "no_numba"), [("compact", ""), ("compact", "1"), ("classic", "")]
)
def test_copying_over_a_file_in_mid_read_is_an_error(images, layout, no_numba, monkeypatch):
    monkeypatch.setenv("SRDATA_NO_NUMBA", no_numba)
    srdata.prepare(images, "first.h5", with_aug=True, layout=layout)
    srdata.prepare(images / "img02.png", "other.h5")
    assert python(COPY_OVER).count("a.h5 was rebuilt or changed while it was being read") == 10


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


def test_a_bus_error_that_is_not_ours_still_stops_the_process(patch_file):
    code = """
import mmap, sys
from srdata.store.opening import open_reader
reader = open_reader(sys.argv[1])
with open("theirs", "w+b") as file:
    file.truncate(4096)
    theirs = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    theirs[0]
"""
    done = subprocess.run([sys.executable, "-c", code, patch_file], timeout=60)
    assert done.returncode == -signal.SIGBUS
