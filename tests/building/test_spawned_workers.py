"""On Windows and macOS, a worker process starts by running the user's script again."""

import subprocess
import sys
from pathlib import Path

from systems import ON_WINDOWS

GUARD = 'under `if __name__ == "__main__":`'


def errors_of(script, *arguments):
    Path("script.py").write_text(script)
    line = [sys.executable, "script.py", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    return [line for line in done.stderr.splitlines() if line.startswith("srdata.")]


def test_a_pool_without_a_main_guard_is_told_of_it(images):
    script = """
import concurrent.futures, multiprocessing, sys, srdata
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    srdata.prepare(sys.argv[1], "a.h5", executor=pool)
"""
    in_worker, in_parent = errors_of(script, images)
    assert ("Another run" in in_worker, GUARD in in_worker) == (True, True)
    assert ("A worker failed" in in_parent, GUARD in in_parent) == (True, True)


@ON_WINDOWS
def test_a_build_above_a_dataloader_without_a_main_guard_is_told_of_it(images):
    script = """
import sys, torch, srdata
dataset = srdata.H5PatchDataset(srdata.prepare(sys.argv[1], "a.h5").path)
list(torch.utils.data.DataLoader(dataset, num_workers=1))
"""
    (in_worker,) = errors_of(script, images)
    assert ("is open" in in_worker, GUARD in in_worker) == (True, True)
