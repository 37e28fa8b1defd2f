import threading
import time

from srdata.base import parallel


def test_work_in_flight_is_bounded_by_pixels_on_many_cores():
    lock, begun, most = threading.Lock(), set(), 0

    def work(item):
        nonlocal most
        with lock:
            begun.add(item)
            most = max(most, len(begun))
        time.sleep(0.01)
        return item

    order = []
    for item in parallel.ordered_map(work, range(30), 64, lambda item: 50_000_000):
        with lock:
            begun.remove(item)
        order.append(item)
    assert order == list(range(30))
    assert most <= 2
