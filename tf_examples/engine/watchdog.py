"""Ends a rank that waits too long for the others, so that a stalled job fails instead of hanging."""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

_POLL_SECONDS = 0.25
# A program that prints its second argument, unless its input is closed within as many seconds as its first.
_DELAYED_MESSAGE = """
import select, sys
input_closed, _, _ = select.select([0], [], [], float(sys.argv[1]))
if not input_closed:
    print(sys.argv[2])
"""


class _Deadline(NamedTuple):
    time: float
    description: str


class Watchdog:
    """A thread that exits the process when the present activity outlasts its limit.

    Attributes:
        activity: What this rank is doing, in words for a message.
    """

    def __init__(self, rank: int, enabled: bool) -> None:
        self.rank = rank
        self.activity = "start-up"
        self._deadline = _Deadline(math.inf, "")
        # Standard error is redirected while TensorFlow starts.
        self._stderr = os.dup(2)
        if enabled:
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def expect(self, activity: str, seconds: float = math.inf, flag: str = "") -> None:
        """Say that `activity` starts now and may last `seconds`. `flag` is the flag that sets that limit."""
        self.activity = activity
        self._deadline = _Deadline(time.monotonic() + seconds, f"{seconds:g} s (--{flag})")

    @contextlib.contextmanager
    def limited_to(self, seconds: float, flag: str) -> Iterator[None]:
        """Give a part of the present activity a limit, unless the whole has one already."""
        whole = self._deadline
        if whole.time == math.inf:
            self.expect(self.activity, seconds, flag)
        try:
            yield
        finally:
            self._deadline = whole

    def tell(self, message: str) -> None:
        """Print a message for this rank, whichever it is, from any thread."""
        os.write(self._stderr, f"rank {self.rank}: {message}\n".encode())

    @contextlib.contextmanager
    def despite_the_interpreter_lock(self) -> Iterator[None]:
        """Keep watch over native code that lets no Python thread run. A child process speaks, and a C thread exits."""
        seconds = max(0.0, self._deadline.time - time.monotonic()) + 2 * _POLL_SECONDS
        message = f"rank {self.rank}: {self._timeout_message()}"
        command = [sys.executable, "-S", "-c", _DELAYED_MESSAGE, str(seconds), message]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._stderr):
            faulthandler.dump_traceback_later(seconds + 2, file=self._stderr, exit=True)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        while time.monotonic() < self._deadline.time:
            time.sleep(_POLL_SECONDS)
        faulthandler.dump_traceback(self._stderr)
        self.tell(self._timeout_message())
        os._exit(1)

    def _timeout_message(self) -> str:
        limit = self._deadline.description
        return f"error: {self.activity} did not end within {limit}; another rank is absent, frozen or dead"
