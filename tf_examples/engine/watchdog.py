"""Ends a rank that waits too long for its peers, so that a stalled job fails instead of hanging."""

from __future__ import annotations

import faulthandler
import math
import os
import threading
import time

_POLL_SECONDS = 0.25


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

    def _run(self) -> None:
        while time.monotonic() < self._watch[0]:
            time.sleep(_POLL_SECONDS)
        faulthandler.dump_traceback(self._stderr)
        self.tell(f"error: {self.activity} did not end within {self._watch[1]}; another rank is absent, frozen or dead")
        os._exit(1)
