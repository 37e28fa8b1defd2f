"""Training in several processes at once, under ``torchrun``."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from srdata.errors import SRDataError


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def on_any_rank(stop: bool, device: torch.device) -> bool:
    """Return whether ``stop`` is true on any rank. One that stopped alone would hang the rest."""
    if not is_distributed():
        return stop
    flag = torch.tensor([int(stop)], device=device)
    dist.all_reduce(flag)
    return bool(flag.item())


def decide_on_main_rank(decide: Callable[[], bool]) -> bool:
    """Call ``decide`` on rank 0. Every rank gets its answer, or stops with its error."""
    if not is_distributed():
        return decide()
    outcome: bool | Exception = False
    if dist.get_rank() == 0:
        try:
            outcome = decide()
        except (SRDataError, OSError) as error:
            outcome = error
    outcomes: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(outcomes, outcome)
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return bool(outcomes[0])


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Under ``torchrun``, start a process group for the block, unless the caller has one."""
    ours = under_torchrun() and not dist.is_initialized()
    if ours:
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)
        elif device.type == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if ours:
            dist.destroy_process_group()
