"""Ends a rank that waits too long for its peers, so that a stalled job fails instead of hanging."""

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

_POLL_SECONDS = 0.25
_SPEAK_LATER = "import select, sys; select.select([0], [], [], float(sys.argv[1]))[0] or print(sys.argv[2])"


class Watchdog:
    def __init__(self, rank: int, enabled: bool) -> None:
        self.rank = rank
        self.activity = "start-up"
        self._watch = (math.inf, "")
        # Standard error is redirected while TensorFlow starts.
        self._stderr = os.dup(2)
        if enabled:
            threading.Thread(target=self._run, name="watchdog", daemon=True).start()

    def expect(self, activity: str, seconds: float = math.inf, flag: str = "") -> None:
        """`activity` starts now, and may last `seconds`, which `flag` sets."""
        self.activity = activity
        self._watch = (time.monotonic() + seconds, f"{seconds:g} s (--{flag})")

    def tell(self, message: str) -> None:
        """Speak for this rank, whichever it is, from any thread."""
        os.write(self._stderr, f"rank {self.rank}: {message}\n".encode())

    @contextlib.contextmanager
    def despite_the_interpreter_lock(self) -> Iterator[None]:
        """For native code that waits without letting threads run. A child process speaks, and a C thread exits."""
        seconds = max(0.0, self._watch[0] - time.monotonic()) + 2 * _POLL_SECONDS
        command = [sys.executable, "-S", "-c", _SPEAK_LATER, str(seconds), f"rank {self.rank}: {self._complaint()}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._stderr):
            faulthandler.dump_traceback_later(seconds + 2, file=self._stderr, exit=True)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()

    def _run(self) -> None:
        while time.monotonic() < self._watch[0]:
            time.sleep(_POLL_SECONDS)
        faulthandler.dump_traceback(self._stderr)
        self.tell(self._complaint())
        os._exit(1)

    def _complaint(self) -> str:
        return f"error: {self.activity} did not end within {self._watch[1]}; another rank is absent, frozen or dead"
