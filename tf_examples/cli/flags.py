"""absl flags, made from `Options`, and the printing of a command's result."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
import textwrap
from collections.abc import Callable, Collection, Sequence
from typing import Any

from absl import flags as absl_flags
from absl.flags import FlagValues

from tf_examples.config.options import REPEATABLE_FLAGS, Options, value_type
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError, suggest

__all__ = [
    "HELP_FLAGS",
    "FlagValues",
    "add_flag",
    "define_options",
    "describe",
    "options_from",
    "parse",
    "print_result",
]

HELP_FLAGS = {"-h", "--help", "-help", "--helpfull", "--helpshort"}

_DEFINERS: dict[type, Callable[..., Any]] = {
    str: absl_flags.DEFINE_string,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    bool: absl_flags.DEFINE_bool,
    list: absl_flags.DEFINE_multi_string,
}


def add_flag(flags: FlagValues, name: str, kind: type, default: Any, text: str, **more: Any) -> None:
    """Add a flag of the type `kind`, with `text` as its help. The kind `list` makes a flag that may be repeated."""
    _DEFINERS[kind](name, default, text, flag_values=flags, **more)


def define_options(flags: FlagValues, leave_out: Collection[str] = ()) -> None:
    """Add a flag for each field of `Options`, except those in `leave_out`."""
    for field in dataclasses.fields(Options):
        if field.name in leave_out:
            continue
        text = field.metadata["help"]
        if field.metadata["choices"]:
            text += f" One of {', '.join(field.metadata['choices'])}."
        if field.name in REPEATABLE_FLAGS:
            add_flag(flags, field.name, list, [], text)
        else:
            add_flag(flags, field.name, value_type(field.name), field.default, text)


def options_from(flags: FlagValues) -> Options:
    """Return the options that parsed flags hold."""
    names = [field.name for field in dataclasses.fields(Options)]
    return Options.from_keywords({name: flags[name].value for name in names if name in flags})


def parse(
    flags: FlagValues, arguments: Sequence[str], advise: Callable[[str, Sequence[str]], str | None] | None = None
) -> list[str]:
    """Parse `arguments` into `flags`, and return those that are not flags. `advise` may know an unknown flag."""
    try:
        return list(flags(["tf-examples", *arguments])[1:])
    except absl_flags.UnrecognizedFlagError as error:
        hint = advise(error.flagname, arguments) if advise else None
        hint = hint or suggest(f"--{error.flagname}", (f"--{name}" for name in flags))
        raise UsageError(f"unknown flag --{error.flagname}; {hint}") from None
    except absl_flags.Error as error:
        raise UsageError(str(error)) from None


def describe(flags: FlagValues) -> str:
    """Return the text of `--help`."""
    lines = []
    for flag in dict.fromkeys(flags[name] for name in flags):
        default = "" if flag.default in (None, [], "", False) else f" Default: {flag.default}."
        text = flag.help.partition(";\n")[0] + default
        lines.append(textwrap.fill(text, 110, initial_indent=f"  --{flag.name:<23} ", subsequent_indent=" " * 28))
    return "\n".join(lines)


def print_result(work: Callable[[], Any]) -> None:
    """Standard output carries the result alone, from rank 0: whatever else is printed goes to standard error."""
    with contextlib.redirect_stdout(sys.stderr):
        result = work()
    if discover().rank == 0:
        print(json.dumps(result), flush=True)
