"""Joining the shards of one build."""

from pathlib import Path

from srdata.base.options import PathLike, Paths, as_paths
from srdata.base.parallel import Progress
from srdata.base.staging import require_not_input, reserve, staged, syncing
from srdata.building.output import require_replaceable
from srdata.errors import SRDataError
from srdata.inspection.info import Info, info
from srdata.store import schema
from srdata.store.compact.writer import CompactWriter, Entry
from srdata.store.joined import in_shard_order
from srdata.store.opening import open_reader


def merge(
    shards: Paths, output_path: PathLike, *, force: bool = False, progress: Progress | None = None
) -> Info:
    """Join ``shards``, given in any order, into the file that one machine would have built."""
    paths, output = as_paths(shards, "The shards"), Path(output_path).expanduser()
    readers = in_shard_order([open_reader(path) for path in paths])
    parts = [reader.planes for reader in readers if reader.planes is not None]  # All shards do.
    if not any(len(reader) for reader in readers):
        raise SRDataError(
            "No pairs to write: every shard is empty. Run `srdata info` on one to see why."
        )
    require_not_input([output], paths)
    require_replaceable(output, force)
    size = sum(part.file.size for part in parts)
    total, done = sum(part.source_count for part in parts), 0
    with staged(output) as stage:
        stage.require_space(size)
        with open(stage.folder / "compact", "w+b") as file, syncing(file) as keep_up:
            reserve(file, size)
            writer = CompactWriter(file, parts[0].recipe, None)
            for part in parts:
                for entry, pixels in part.entries():
                    if schema.sha256([pixels]) != entry.record["checksum"]:
                        raise part.file.damaged(f"{entry.record['name']} fails its checksum")
                    writer.add(entry, [pixels])
                    keep_up()
                    done += 1
                    if progress:
                        progress(done, total)
                for record in part.skipped:
                    writer.add(Entry(record))
            writer.finish()
        stage.publish(stage.folder / "compact")
    return info(output)
