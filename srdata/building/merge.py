"""Joining the shards of one build."""

from pathlib import Path

from srdata.base.atomic import require_not_input, reserve, staged, syncing
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, Paths, as_paths
from srdata.building.output import require_replaceable
from srdata.errors import SRDataError
from srdata.inspection.info import Info, info
from srdata.store import schema
from srdata.store.compact.writer import CompactWriter, Entry
from srdata.store.concat import in_shard_order
from srdata.store.open import open_reader


def merge(
    shards: Paths, output_path: PathLike, *, force: bool = False, progress: Progress | None = None
) -> Info:
    """Join the shards of a build into the file that one machine would have built.

    Args:
        shards: The paths of all the shards, in any order.
        output_path: The file to write.
        force: Replace an output that srdata did not build, or is write-protected.
        progress: Called as ``progress(done, total)``, in images.

    Returns:
        The facts of the joined file, as ``info`` gives them.

    Examples:
        >>> import srdata
        >>> shards = [srdata.prepare(shard=(part, 2)).path for part in range(2)]
        >>> srdata.merge(shards, "joined.h5").content_id == srdata.prepare().content_id
        True
    """
    paths, output = as_paths(shards, "The shards"), Path(output_path).expanduser()
    readers = in_shard_order([open_reader(path) for path in paths])
    # Every shard has planes, so the condition only tells the type checker so.
    parts = [reader.planes for reader in readers if reader.planes is not None]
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
        with open(stage.folder / "compact", "w+b") as file, syncing(file) as sync_if_due:
            reserve(file, size)
            writer = CompactWriter(file, parts[0].recipe, None)
            for part in parts:
                for entry, pixels in part.entries():
                    if schema.sha256([pixels]) != entry.record["checksum"]:
                        raise part.file.damaged(f"{entry.record['name']} fails its checksum")
                    writer.add(entry, [pixels])
                    sync_if_due()
                    done += 1
                    if progress:
                        progress(done, total)
                for record in part.skipped:
                    writer.add(Entry(record))
            writer.finish()
        stage.publish(stage.folder / "compact")
    return info(output)
