"""What a POSIX shell does to a command line, and cmd.exe and PowerShell leave undone."""

import glob
import os
import re
from collections.abc import Iterator

import click

from srdata.cli.parsing import options_and_words
from srdata.errors import OptionError

_INPUTS = ("images_dir", "lr_dir", "against", "eval_file", "weights", "results_dir", "degrade")
_OUTPUTS = ("output_path", "output_dir", "save_dir", "keep")


def expand_like_a_shell(words: list[str], command: click.Command) -> list[str]:
    """Take off single quotes, and expand ``~``, and ``*`` and ``?`` in the paths of inputs.

    A file name on Windows cannot hold a wildcard, so expanding one is safe. Wildcards in patterns,
    labels and outputs are left as they were typed.
    """
    expanded: list[str] = []
    for option, flag, value in options_and_words(words, command):
        if option:
            expanded += _expand_option(flag, value, option)
        elif flag:
            expanded.append(flag)
        else:
            expanded += _paths(value)
    return expanded


def _expand_option(flag: str, value: str, option: click.Option) -> Iterator[str]:
    if option.name in _INPUTS:
        values = _paths(value)
    else:
        values = [_path(value) if option.name in _OUTPUTS else _unquoted(value)]
    if len(values) > 1 and not option.multiple:
        raise OptionError(f"{flag} takes one path, and {value} matches {len(values):,}. Name one.")
    for each in values:
        yield from (flag, each)


def _paths(word: str) -> list[str]:
    path = _path(word)
    if _unquoted(word) != word or not re.search("[*?]", path):
        return [path]
    return sorted(glob.glob(path.replace("[", "[[]"), recursive=True)) or [path]


def _path(word: str) -> str:
    if '"' in word:
        raise OptionError(
            f"A path cannot hold a quotation mark, as {word} does. A backslash before the closing "
            "quote causes this: leave that backslash out."
        )
    return os.path.expanduser(_unquoted(word))


def _unquoted(word: str) -> str:
    """Strip single quotes, which cmd.exe leaves on, unless they are part of a file's name."""
    quoted = len(word) > 1 and word[0] == word[-1] == "'" and not os.path.exists(word)
    return word[1:-1] if quoted else word
