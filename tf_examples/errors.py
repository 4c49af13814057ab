"""The failures that have their own exit status, and helpers for wording them."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType

_MAX_CHOICES_SHOWN = 40


class Failure(Exception):
    """A failure whose message says everything, so it is shown without a traceback.

    Attributes:
        exit_status: What the command exits with.
        on_every_rank: True when every rank raises this same error, so that rank 0 alone has to report it.
    """

    exit_status = 1
    on_every_rank = False


class UsageError(Failure, ValueError):
    """Bad flags or bad input."""

    exit_status = 2


class RunError(Failure, RuntimeError):
    """A run that started and could not go on."""


class Diverged(RunError):
    """A run whose loss or weights are no longer finite."""


class Stopped(Failure):
    """A signal asked the run to stop, and its progress is saved."""

    exit_status = 143
    on_every_rank = True


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest known name, or else all of them.

    Example:
        >>> suggest("adma", ["adam", "sgd"])
        'did you mean adam?'
    """
    known = sorted(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    if nearest:
        return f"did you mean {nearest[0]}?"
    shown = known[:_MAX_CHOICES_SHOWN]
    if len(known) > len(shown):
        shown.append("...")
    return f"choose from {', '.join(shown)}"


def listing(items: Sequence[object], most: int = 10) -> str:
    """Return `items` as indented lines to append to a message, cut off after the first `most`."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  ... and {len(items) - most} more")
    return "".join(lines)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package.

    Args:
        module: What to import, such as `pyarrow.parquet`.
        extra: The extra of this project that installs it, such as `tables`.

    Raises:
        UsageError: The package is missing. The message says how to install it.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"this needs {module} ({error}); install the `{extra}` extra, in a checkout: pip install '.[{extra}]'"
        ) from error
