"""Which of several training processes this one is."""

import os

import torch.distributed as dist


def rank_and_world() -> tuple[int, int]:
    """Ask on each use: Lightning starts its process group only after the loaders are made."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1
