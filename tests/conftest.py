import gc
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
from helpers import write_images
from hypothesis import HealthCheck, settings
from served_sets import file_list, serving

import srdata
from srdata.downloads import catalogue, fetch
from srdata.models import runner

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("SRDATA_REFERENCE_DATA")
    if not folder:
        pytest.skip("SRDATA_REFERENCE_DATA is unset")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def auto_means_the_cpu():
    """Tests expect the CPU's arithmetic on every machine. One that wants a GPU names it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "fastest_device", lambda: torch.device("cpu"))
        yield


@pytest.fixture(autouse=True)
def no_cuda_garbage():
    """A forked DataLoader worker can abort if it collects what an earlier test left on a GPU."""
    if torch.cuda.is_initialized():
        gc.collect()


@pytest.fixture
def no_gpu(monkeypatch):
    """For other libraries that choose a device themselves, in this process."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Four colour photographs of different sizes. Tests must not change the folder."""
    folder = tmp_path_factory.mktemp("shared") / "photos"
    return write_images(folder, [(70, 91), (101, 64), (60, 60), (83, 77)])


@pytest.fixture(scope="session")
def patch_file(images):
    return Path(srdata.prepare(images, images.parent / "patches.h5", with_aug=True).path)


@pytest.fixture(scope="session")
def eval_file(images):
    return Path(srdata.prepare(images, images.parent / "eval.h5", eval=True).path)


@pytest.fixture(scope="session", autouse=True)
def away_from_the_users_sets(tmp_path_factory):
    """No test, and no example in the docs, sees the real cache, a proxy or a public address."""
    really_fetch = fetch.fetch

    def fetch_on_loopback(file, url, *more):
        assert urlsplit(url).hostname == "127.0.0.1", f"A test may not fetch {url}."
        return really_fetch(file, url, *more)

    nowhere = tmp_path_factory.mktemp("no_sets")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetch, "fetch", fetch_on_loopback)
        patch.setenv("SRDATA_HOME", str(nowhere))
        patch.setenv("NETRC", str(nowhere / "netrc"))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("no_proxy", "*")  # macOS and Windows keep proxies outside the environment.
        yield


@pytest.fixture
def sets_home(tmp_path, monkeypatch):
    monkeypatch.setenv("SRDATA_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def set_server(sets_home, tmp_path, monkeypatch):
    """A server on loopback, and a catalogue of small sets whose addresses all lead to it."""
    with serving() as server:
        (tmp_path / "files.csv").write_text(file_list(server.address))
        monkeypatch.setattr(catalogue, "FILE_LIST", tmp_path / "files.csv")
        yield server


@pytest.fixture(autouse=True)
def same_weights_each_run():
    """A network's random start could otherwise draw a true warning, once in many runs."""
    torch.manual_seed(0)
