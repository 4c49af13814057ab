"""The failures that have their own exit status, and helpers for wording them."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class Failure(Exception):
    """A failure whose message says everything, so it is shown without a traceback."""

    exit_status = 1
    # True when every rank raises this same error, so that rank 0 alone has to report it.
    on_every_rank = False


class UsageError(Failure, ValueError):
    """Bad flags or bad input."""

    exit_status = 2


class RunError(Failure, RuntimeError):
    """A run that started and could not go on."""


class Stopped(Failure):
    """A signal asked the run to stop, and its progress is saved."""

    exit_status = 143
    on_every_rank = True


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of them."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    if nearest:
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(known[:40])}" + (", ..." if len(known) > 40 else "")


def listing(items: Sequence[object], most: int = 10) -> str:
    """Indented lines for a message, cut off after `most`."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  ... and {len(items) - most} more")
    return "".join(lines)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra supplies it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"this needs {module} ({error}); install the `{extra}` extra, in a checkout: pip install '.[{extra}]'"
        ) from error
