"""Finding a network whose keys have a prefix, as when Lightning saves it among other modules."""

import re
from collections import defaultdict

import torch

from srdata.base.messages import count, few
from srdata.errors import SRDataError
from srdata.models.shapes import State


def by_prefix(state: State) -> dict[str, State]:
    """Return the tensors under each prefix, without it. Outer prefixes come first, from ""."""
    under: dict[str, State] = defaultdict(dict)
    for key, tensor in state.items():
        for cut in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            under[key[:cut]][key[cut:]] = tensor
    return dict(under)


def only_prefix(path: str, candidates: dict[str, State]) -> str:
    """Return the first prefix, if any others hold mere copies of its tensors."""
    (prefix, first), *others = candidates.items()
    if not all(_equal(first, other) for _, other in others):
        raise SRDataError(
            f"{path} holds {len(candidates)} networks, under {few(list(candidates))} Save the one "
            "that you mean alone, with torch.save(network.state_dict(), path)."
        )
    return prefix


def left_out(state: State, prefixes: list[str]) -> str:
    """Say which tensors are under none of the ``prefixes``, or return ""."""
    unused = [key for key in state if not key.startswith(tuple(prefixes))]
    return f"Left out {count(len(unused), 'other tensor')}: {few(unused, 3)}." if unused else ""


def _equal(first: State, second: State) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
