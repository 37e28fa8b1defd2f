"""Joining the shards of one build, or whole files of one recipe."""

from dataclasses import replace
from pathlib import Path

from srdata.base.atomic import require_not_input, reserve, staged, syncing
from srdata.base.messages import few, warn
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, Paths, as_paths
from srdata.building.output import require_replaceable
from srdata.errors import SRDataError
from srdata.inspection.info import Info, info
from srdata.sources.clips import unique_names
from srdata.store.compact.planes import StoredPlanes
from srdata.store.compact.writer import CompactWriter, Entry
from srdata.store.concat import in_shard_order
from srdata.store.open import open_reader
from srdata.store.reader import Reader


def merge(
    shards: Paths, output_path: PathLike, *, force: bool = False, progress: Progress | None = None
) -> Info:
    """Join the shards of a build into the file that one machine would have built.

    It also joins whole files of one recipe, in the order given, which adds new images to a set. An
    image that an earlier file holds too is taken once.

    Args:
        shards: The paths of all the shards, in any order, or of whole files.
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
    readers = _in_order([open_reader(path) for path in paths])
    parts = [_planes_of(reader, readers[0]) for reader in readers]
    if not any(len(reader) for reader in readers):
        raise SRDataError(
            "No pairs to write: every shard is empty. Run `srdata info` on one to see why."
        )
    require_not_input([output], paths)
    require_replaceable(output, force)
    size = sum(part.file.size for part in parts)
    total, done = sum(part.source_count for part in parts), 0
    names, repeated = _names(readers, parts), []
    with staged(output) as stage:
        stage.require_space(size)
        with open(stage.folder / "compact", "w+b") as file, syncing(file) as sync_if_due:
            reserve(file, size)
            writer = CompactWriter(file, parts[0].recipe, None)
            for part in parts:
                for entry, pixels in part.entries():
                    if not entry.matches(pixels):
                        raise part.file.damaged(f"{entry.record['name']} fails its checksum")
                    if done in names:
                        record = entry.record | {"name": names[done]}
                        writer.add(replace(entry, record=record), [pixels])
                    else:
                        repeated.append(entry.record["name"])
                    sync_if_due()
                    done += 1
                    if progress:
                        progress(done, total)
                for record in part.skipped:
                    writer.add(Entry(record))
            writer.finish()
        stage.publish(stage.folder / "compact")
    if repeated:
        warn(f"In more than one of the files, and taken once: {few(repeated)}.")
    return info(output)


def _names(readers: list[Reader], parts: list[StoredPlanes]) -> dict[int, str]:
    """Return the new name of each source that is kept, by its place among those of all files."""
    records = [
        (reader.part.set_id if reader.part else reader, record)
        for reader, part in zip(readers, parts, strict=True)
        for record in part.sources
    ]
    first_in: dict[tuple[str, str], object] = {}
    kept = {
        place: (record["name"], build)
        for place, (build, record) in enumerate(records)
        if first_in.setdefault((record["sha256"], record["checksum"]), build) == build
    }
    names, builds = zip(*kept.values(), strict=True)
    return dict(zip(kept, unique_names(names, builds), strict=True))


def _in_order(readers: list[Reader]) -> list[Reader]:
    """Put the shards in their order, where the first of them was."""
    if not (shards := [reader for reader in readers if reader.part]):
        return readers
    whole, place = [reader for reader in readers if not reader.part], readers.index(shards[0])
    return [*whole[:place], *in_shard_order(shards), *whole[place:]]


def _planes_of(reader: Reader, first: Reader) -> StoredPlanes:
    if reader.planes is None:
        raise reader.needs_planes("merge")
    if first.recipe and reader.recipe != first.recipe:
        raise SRDataError(
            f"{reader.path} has another recipe than {first.path} "
            f"({reader.planes.recipe.differences(first.recipe)}). Build both with the same "
            "options, and with no --range auto. Or give a Dataset the list of them."
        )
    return reader.planes
