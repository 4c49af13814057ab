"""Runs a job's processes from this host: forwards signals, restarts after a crash, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

import psutil

from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.rendezvous import LOOPBACK, free_ports, tf_config
from tf_examples.errors import Stopped, UsageError

_POLL_SECONDS = 0.1
# After one rank fails, the others get this long to say where they were.
_LAST_WORDS_SECONDS = 2.0
_PR_SET_PDEATHSIG = 1
# Trying again would not help, or is not wanted.
FINAL_STATUSES = (0, UsageError.exit_status, Stopped.exit_status)


@dataclass(frozen=True)
class Process:
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)


def local_processes(job: Job) -> list[Process]:
    """One process a rank, joined by TF_CONFIG on loopback. No MPI is needed."""
    addresses = [f"{LOOPBACK}:{port}" for port in free_ports(job.ranks)]
    env = {name: value for name, value in job.env.items() if value is not None}
    return [
        Process(job.rank_command(sys.executable), {**env, "TF_CONFIG": tf_config(addresses, rank)})
        for rank in range(job.ranks)
    ]


def supervise(job: Job, processes: Callable[[], list[Process]], stdout: IO[bytes] | None = None) -> int:
    """Returns the job's exit status. `processes` is called for each attempt."""
    stop_times: list[float] = []
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)
    handled = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: stop_times.append(time.monotonic())) for number in handled}
    try:
        for attempt in range(job.max_restarts + 1):
            status = _attempt(processes(), stop_times, job.grace_seconds, stdout)
            if stop_times and status:
                return Stopped.exit_status
            if status in FINAL_STATUSES:
                break
            again = f"; restart {attempt + 1} of {job.max_restarts}" if attempt < job.max_restarts else ""
            _say(f"the job ended with {_describe(status)}{again}")
        return status
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _attempt(processes: list[Process], stop_times: list[float], grace_seconds: float, stdout: IO[bytes] | None) -> int:
    children: list[psutil.Popen] = []
    family: set[psutil.Process] = set()
    try:
        children.extend(_start(process, stdout) for process in processes)
        forwarded, status, deadline, next_census = False, 0, float("inf"), 0.0
        while True:
            statuses = [child.poll() for child in children]
            running = [child for child, code in zip(children, statuses, strict=True) if code is None]
            now = time.monotonic()
            if not status and (failed := [code for code in statuses if code]):
                # A rank that was killed is the cause; the others only noticed.
                status = 128 - min(failed) if min(failed) < 0 else failed[0]
                deadline = now + (0 if status == UsageError.exit_status else _LAST_WORDS_SECONDS)
                if status not in FINAL_STATUSES:
                    _signal(running, signal.SIGTERM)
            if stop_times and not forwarded:
                _signal(running, signal.SIGUSR1)
                forwarded, deadline = True, min(deadline, now + grace_seconds)
            # A second Ctrl-C means now. Schedulers may deliver one signal twice, a moment apart.
            if not running or now >= deadline or (stop_times and stop_times[-1] - stop_times[0] > 1):
                if running and not status:
                    _say("killing the ranks before they have saved; see --grace_seconds")
                return status or (1 if running else 0)
            if now > next_census:
                family.update(_descendants(running))
                next_census = now + 2
            time.sleep(_POLL_SECONDS)
    finally:
        everyone = [*children, *family, *_descendants(children)]
        _signal(everyone, signal.SIGKILL)
        for child in children:
            child.wait()


def _start(process: Process, stdout: IO[bytes] | None) -> psutil.Popen:
    def die_with_the_launcher() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

    try:
        # In a session of its own, Ctrl-C reaches the launcher alone, which then asks for a checkpoint.
        return psutil.Popen(
            process.command,
            env={**os.environ, **process.env},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            start_new_session=True,
            preexec_fn=die_with_the_launcher,
        )
    except OSError as error:
        raise UsageError(f"cannot run {process.command[0]}: {error.strerror}") from error


def _descendants(parents: Sequence[psutil.Process]) -> list[psutil.Process]:
    found = []
    for parent in parents:
        with contextlib.suppress(psutil.Error):
            found += parent.children(recursive=True)
    return found


def _signal(processes: Sequence[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _describe(status: int) -> str:
    with contextlib.suppress(ValueError):
        return f"status {status} (a rank died of {signal.Signals(status - 128).name})"
    return f"status {status}"


def _say(message: str) -> None:
    print(f"launch: {message}", file=sys.stderr, flush=True)
