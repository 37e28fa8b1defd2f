import errno
import os
import threading
from pathlib import Path

import pytest

import srdata
from srdata import SRDataError
from srdata.base import atomic


@pytest.fixture(params=["prepare", "merge"])
def write(request, images, monkeypatch):
    shards = [srdata.prepare(images, f"{index}.h5", shard=(index, 2)).path for index in (0, 1)]
    monkeypatch.setattr(atomic, "_SYNC_BYTES", 1)
    if request.param == "merge":
        return lambda **options: srdata.merge(shards, "out.h5", **options)
    return lambda **options: srdata.prepare(images, "out.h5", **options)


def test_the_disk_is_written_while_later_sources_are_added(write, monkeypatch):
    synced, before_the_last = threading.Event(), []

    def progress(done, total):
        if done == total:
            before_the_last.append(synced.wait(10))

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.set())
    write(progress=progress)
    assert before_the_last == [True]


@pytest.mark.parametrize("failing", [0, -1], ids=["first", "last"])
def test_an_error_that_only_an_early_sync_hears_stops_the_write(write, monkeypatch, failing):
    sources = write().sources
    before, outcomes = os.stat("out.h5"), [None] * sources
    outcomes[failing] = OSError(errno.EIO, "Input/output error")

    def fsync(descriptor):
        if outcomes and (error := outcomes.pop(0)):
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(SRDataError, match="Input/output error"):
        write()
    assert os.path.samestat(os.stat("out.h5"), before)
    assert not Path(".out.h5.partial").exists()
