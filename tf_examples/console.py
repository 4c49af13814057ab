"""Messages for the user, on standard error."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator

from tqdm import tqdm

_speaking = True


def set_speaking(speaking: bool) -> None:
    """The engine silences all ranks but one, so that no other code has to know its rank."""
    global _speaking
    _speaking = speaking


def say(message: str) -> None:
    if _speaking:
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()


def warn(message: str) -> None:
    say(f"warning: {message}")


def shows_bars() -> bool:
    return _speaking and sys.stderr.isatty()


def progress_bar(total: int | None, title: str, unit: str, initial: int = 0) -> tqdm:
    """A bar on a terminal, and nothing elsewhere."""
    return tqdm(
        total=total, initial=initial, desc=title, unit=unit, leave=False, dynamic_ncols=True, disable=not shows_bars()
    )


@contextlib.contextmanager
def held_back_stderr() -> Iterator[None]:
    """Hide what native libraries print in this block, unless the block fails."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
