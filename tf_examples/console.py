"""Messages for the user, on standard error."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator

from tqdm import tqdm

_STDERR_DESCRIPTOR = 2

_speaking = True
_warnings_only = False


def set_speaking(speaking: bool) -> None:
    """Turn messages on or off. The engine silences all ranks but one, so that no other code has to know its rank."""
    global _speaking
    _speaking = speaking


@contextlib.contextmanager
def warnings_only(enabled: bool) -> Iterator[None]:
    """If `enabled`, print no progress in this block."""
    global _warnings_only
    before = _warnings_only
    _warnings_only = enabled
    try:
        yield
    finally:
        _warnings_only = before


def say(message: str) -> None:
    """Print a line, above any progress bar."""
    if not _warnings_only:
        _write(message)


def warn(message: str) -> None:
    """Print a warning."""
    _write(f"warning: {message}")


def _write(message: str) -> None:
    if _speaking:
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()


def shows_bars() -> bool:
    """Return whether progress bars are drawn, which they are only on a terminal."""
    return _speaking and not _warnings_only and sys.stderr.isatty()


def progress_bar(total: int | None, title: str, unit: str, initial: int = 0) -> tqdm:
    """Return a bar that is drawn on a terminal, and stays silent elsewhere.

    Args:
        total: The count at which the work is done, or None if that is not known.
        title: The text in front of the bar.
        unit: What is counted, such as `image`.
        initial: The count to start from.
    """
    return tqdm(
        total=total,
        initial=initial,
        desc=title,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        disable=not shows_bars(),
    )


@contextlib.contextmanager
def held_back_stderr() -> Iterator[None]:
    """Hide what native libraries print in this block, unless the block fails."""
    sys.stderr.flush()
    original = os.dup(_STDERR_DESCRIPTOR)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, _STDERR_DESCRIPTOR)
            os.close(original)
