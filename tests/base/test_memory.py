import psutil

from srdata.base.memory import available_memory


def test_free_memory_is_known_on_every_system():
    assert 1e7 < available_memory() <= psutil.virtual_memory().total
