"""Which of several training processes this one is."""

import os

import torch.distributed as dist

from srdata.base.parallel import usable_cores

_MOST_CUTTERS = 8  # Beyond this, memory is the limit.


def rank_and_world() -> tuple[int, int]:
    """Ask on each use: Lightning starts its process group only after the loaders are made."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def cores_of_this_rank() -> int:
    """A launcher that does not say how many ranks are on this machine is taken to have them all."""
    here = int(os.environ.get("LOCAL_WORLD_SIZE") or rank_and_world()[1])
    return max(1, usable_cores() // here)


def threads_for_cutting() -> int:
    return min(_MOST_CUTTERS, cores_of_this_rank())
