"""Run at the start of each process under wine.sh, to make Wine's clock tick as Windows' does.

Dask waits for several equal readings in a row, which Wine's finer clock never gives.
"""

import time
from functools import partial

_TICKS_A_SECOND = 64

# Like the built-in function, a partial does not become a method when a class holds it.
time.time = partial(lambda fine: int(fine() * _TICKS_A_SECOND) / _TICKS_A_SECOND, time.time)
