"""Declares and parses flags in another project's spelling."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.cli.flags import FlagValues, add_flag, describe, parse
from tf_examples.errors import UsageError


@dataclass(frozen=True)
class Flag:
    """One flag. The `kind` `list` makes a flag that may be repeated."""

    name: str
    kind: type
    default: Any = None
    help: str = ""
    short_name: str | None = None


def parse_flags(flags: Iterable[Flag], arguments: Sequence[str]) -> FlagValues:
    """Return the values of `flags` in a command line, which may hold nothing else."""
    values = _define(flags)
    positional = parse(values, arguments)
    if positional:
        raise UsageError(f"unexpected argument {positional[0]!r}; flags are written --name=value")
    return values


def flag_value(values: FlagValues, name: str) -> Any:
    """Return the value of a flag whose name has a hyphen, and so cannot be read as an attribute."""
    return values[name].value


def print_help(command: str, summary: str, flags: Iterable[Flag]) -> None:
    """Print what `tf-examples COMMAND --help` shows."""
    print(f"usage: tf-examples {command} [FLAGS]\n\n{summary}\n\n{describe(_define(flags))}")


def _define(flags: Iterable[Flag]) -> FlagValues:
    values = FlagValues()
    for flag in flags:
        add_flag(values, flag.name, flag.kind, flag.default, flag.help, short_name=flag.short_name)
    return values
