"""What a POSIX shell does to a command line, and cmd.exe and PowerShell leave undone."""

import glob
import os
import re
from collections.abc import Iterator

import click

from srdata.errors import OptionError

_INPUTS = ("images_dir", "lr_dir", "against", "eval_file", "weights", "results_dir", "degrade")
_OUTPUTS = ("output_path", "output_dir", "save_dir")


def expand_like_a_shell(words: list[str], command: click.Command) -> list[str]:
    """Take off single quotes, and expand ``~``, and ``*`` and ``?`` in the paths of inputs.

    No name on Windows holds a wildcard. Patterns, labels and outputs are left as they were typed.
    """
    options = {
        flag: option
        for option in command.params
        if isinstance(option, click.Option) and not option.is_flag
        for flag in option.opts
    }
    done: list[str] = []
    rest = iter(words)
    for word in rest:
        flag, joined, value = word.partition("=")
        if word == "--":
            done += [word, *(path for each in rest for path in _paths(each))]
        elif flag in options and joined and flag.startswith("--"):
            done += _expand_option(flag, value, options[flag])
        elif word in options and (following := next(rest, None)) is not None:
            done += _expand_option(word, following, options[word])
        else:
            done += [word] if word.startswith("-") else _paths(word)
    return done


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
    quoted = len(word) > 1 and word[0] == word[-1] == "'" and not os.path.exists(word)
    return word[1:-1] if quoted else word
