"""Dividing a build into shards, and telling one build's shards from another's."""

import re
from collections.abc import Sequence

from srdata.base.validation import whole_number
from srdata.building.build import Builder, Job
from srdata.errors import OptionError
from srdata.formats.read import BadSource
from srdata.formats.source import Source
from srdata.store import schema


def parse_shard(shard: str | Sequence[int]) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard.strip()) if isinstance(shard, str) else None
    values = [int(group) for group in match.groups()] if match else shard
    if not isinstance(values, (list, tuple)) or len(values) != 2:
        raise OptionError(f"--shard takes I/N, such as 0/8, not {shard!r}.")
    index, total = (whole_number("Each number in --shard", value, 0) for value in values)
    if index >= total:
        raise OptionError(f"--shard I/N counts from 0, so I must be below N, not {index}/{total}.")
    return index, total


def shard_of(jobs: list[Job], shard: tuple[int, int] | None) -> list[Job]:
    index, total = shard or (0, 1)
    return jobs[index * len(jobs) // total : (index + 1) * len(jobs) // total]


def set_id(jobs: list[Job], builder: Builder) -> str:
    """Identify a build by its recipe, every name and size, and the contents of a few sources."""

    def facts(source: Source, read: bool) -> tuple[object, ...]:
        try:
            digest = builder.decoder.hashed(source)[0] if read else None
            return source.name, source.size(), digest
        except (BadSource, OSError):
            return (source.name,)

    step = max(1, len(jobs) // 16)
    files = [facts(s, place % step == 0) for place, job in enumerate(jobs) for s in job.files]
    return schema.sha256([schema.encode([builder.recipe.to_dict(), files])])[:32]
