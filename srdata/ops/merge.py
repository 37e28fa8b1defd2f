"""Joining the shards of one build."""

from pathlib import Path

from srdata.base.options import PathLike, Paths, as_paths
from srdata.base.parallel import Progress
from srdata.base.staging import require_not_input, reserve, staged
from srdata.errors import SRDataError
from srdata.ops.info import Info, info
from srdata.ops.output import require_replaceable
from srdata.store import schema
from srdata.store.compact.reader import CompactReader
from srdata.store.compact.writer import CompactWriter, Entry
from srdata.store.joined import in_shard_order
from srdata.store.opening import open_reader


def merge(
    shards: Paths, output_path: PathLike, *, force: bool = False, progress: Progress | None = None
) -> Info:
    """Join ``shards``, given in any order, into the file that one machine would have built."""
    paths, output = as_paths(shards, "The shards"), Path(output_path).expanduser()
    ordered = in_shard_order([open_reader(path) for path in paths])
    readers = [reader for reader in ordered if isinstance(reader, CompactReader)]
    if not any(len(reader) for reader in readers):
        raise SRDataError(
            "No pairs to write: every shard is empty. Run `srdata info` on one to see why."
        )
    require_not_input([output], paths)
    require_replaceable(output, force)
    size = sum(reader.files[0].size for reader in readers)
    total, done = sum(reader.source_count for reader in readers), 0
    with staged(output) as stage:
        stage.require_space(size)
        with open(stage.folder / "compact", "w+b") as file:
            reserve(file, size)
            writer = CompactWriter(file, readers[0].recipe, None)
            for reader in readers:
                for entry, pixels in reader.entries():
                    if schema.sha256([pixels]) != entry.record["checksum"]:
                        raise reader.files[0].damaged(f"{entry.record['name']} fails its checksum")
                    writer.add(entry, [pixels])
                    done += 1
                    if progress:
                        progress(done, total)
                for record in reader.skipped:
                    writer.add(Entry(record))
            writer.finish()
        stage.publish(stage.folder / "compact")
    return info(output)
