"""Checking every stored value of a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from srdata.base.messages import count, few
from srdata.base.validation import PathLike
from srdata.errors import OptionError, SRDataError
from srdata.store.open import open_reader
from srdata.store.reader import ValueRange


@dataclass(frozen=True)
class Verified:
    """``checksums`` is False for another tool's file, in which a flipped bit can go unseen."""

    path: str
    ok: bool
    pairs: int
    checksums: bool
    problems: list[str]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            verdict = f"ok, {count(self.pairs, 'pair')}"
            if not self.checksums:
                verdict += ", no checksums"
        else:
            verdict = f"{count(len(self.problems), 'problem')}: {few(self.problems, 1)}"
        return f"<Verified {self.path!r}: {verdict}>"


def verify(
    h5_file: PathLike,
    *,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
) -> Verified:
    """Read a whole file, and check its checksums, index, shapes and values.

    Args:
        h5_file: The file of pairs.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).

    Returns:
        Whether the file is ``ok``, and any ``problems``. Faults are returned and not raised, so a
        file that does not open has that as its one problem.

    Examples:
        >>> import srdata
        >>> result = srdata.verify(srdata.prepare(scale=3).path)
        >>> result.ok, result.problems
        (True, [])
    """
    try:
        reader = open_reader(h5_file, keys, value_range)
        problems = list(reader.problems())
    except OptionError:
        raise
    except SRDataError as error:
        return Verified(str(h5_file), False, 0, False, [str(error)])
    return Verified(reader.path, not problems, len(reader), reader.has_checksums, problems)
