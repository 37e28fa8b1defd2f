"""Training in several processes at once, under ``torchrun``."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist

from srdata.errors import SRDataError

_groups = itertools.count()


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
    """Under ``torchrun``, start a process group for the block, unless the caller has one.

    Nothing may hold the group after the block. Gloo's threads end only when it is freed, and one
    that frees a tensor while Python exits aborts the process.
    """
    ours = under_torchrun() and not dist.is_initialized()
    if ours:
        # The first optimizer imports this, and its default arguments keep any group that exists.
        import_module("torch.distributed.nn")
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)
        elif device.type == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        # A group leaves its addresses in the store, where a later run's group must not find them.
        store, rank, ranks = _rendezvous()
        own = dist.PrefixStore(f"srdata{next(_groups)}", store)  # type: ignore[attr-defined]
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=own, rank=rank, world_size=ranks)
    try:
        yield
    finally:
        if ours:
            dist.destroy_process_group()


@cache
def _rendezvous() -> tuple[Any, int, int]:
    """Return the job's store, this rank and the number of ranks. Rank 0 may be serving it."""
    found: tuple[Any, int, int] = next(dist.rendezvous("env://"))  # type: ignore[attr-defined]
    return found
