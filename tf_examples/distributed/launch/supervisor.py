"""Runs a job's processes from this host: forwards signals, restarts after a crash, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import psutil

from tf_examples.console import say
from tf_examples.distributed.launch.job import FINAL_STATUSES, Job, Process
from tf_examples.errors import Stopped, UsageError

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)
# A shell reports a process that a signal killed with this number plus the signal's.
_SIGNAL_STATUS_BASE = 128
_PR_SET_PDEATHSIG = 1

_POLL_SECONDS = 0.1
# After one rank fails, the others get this long to say where they were.
_LAST_WORDS_SECONDS = 2.0
# Schedulers may deliver one signal twice, a moment apart. A signal that comes later than this means "stop now".
_SAME_SIGNAL_SECONDS = 1.0
_DESCENDANT_SEARCH_SECONDS = 2.0


def supervise(job: Job, processes: Callable[[], list[Process]], stdout: IO[bytes] | None = None) -> int:
    """Runs a job to its end, restarting it as often as it allows.

    Args:
        job: Gives the number of restarts, and the time to save after a request to stop.
        processes: Returns the processes to start. It is called again for each attempt.
        stdout: Where their standard output goes. Default: this process's own.

    Returns:
        The job's exit status.

    Example:
        status = supervise(job, lambda: local_processes(job))
    """
    with _recorded_stop_requests() as stop_requests:
        for restarts in range(job.max_restarts + 1):
            status = _Attempt(stop_requests, job.grace_seconds).run(processes(), stdout)
            if stop_requests and status:
                return Stopped.exit_status
            if status in FINAL_STATUSES:
                return status
            message = f"launch: the job ended with {_describe(status)}"
            if restarts < job.max_restarts:
                message += f"; restart {restarts + 1} of {job.max_restarts}"
            say(message)
    return status


class _Attempt:
    """One start of a job's processes, watched until they have all ended or must be killed."""

    def __init__(self, stop_requests: list[float], grace_seconds: float) -> None:
        self._stop_requests = stop_requests
        self._grace_seconds = grace_seconds
        self._children: list[psutil.Popen] = []
        # Noted while their parents live, because an orphan can no longer be traced to this job.
        self._descendants: set[psutil.Process] = set()
        self._next_search = 0.0
        self._failure_status = 0
        self._asked_to_save = False
        self._kill_time = math.inf

    def run(self, processes: list[Process], stdout: IO[bytes] | None) -> int:
        """Returns the exit status. No process of the job is left afterwards."""
        try:
            for process in processes:
                self._children.append(_start(process, stdout))
            return self._watch()
        finally:
            self._note_descendants()
            _send(signal.SIGKILL, [*self._children, *self._descendants])
            for child in self._children:
                child.wait()

    def _watch(self) -> int:
        while True:
            running = [child for child in self._children if child.poll() is None]
            self._act_on_failure(running)
            self._act_on_stop_request(running)
            if not running:
                return self._failure_status
            if self._must_kill():
                if not self._failure_status:
                    say("launch: killing the ranks before they have saved; see --grace_seconds")
                return self._failure_status or 1
            if time.monotonic() > self._next_search:
                self._note_descendants()
            time.sleep(_POLL_SECONDS)

    def _act_on_failure(self, running: list[psutil.Popen]) -> None:
        """The first failure gives the job's status, and starts the end of the other ranks."""
        failures = [child.returncode for child in self._children if child.returncode]
        if self._failure_status or not failures:
            return
        # A rank that a signal killed is the cause, and the others only noticed. Python gives it a negative code.
        signals = [-code for code in failures if code < 0]
        self._failure_status = _SIGNAL_STATUS_BASE + max(signals) if signals else failures[0]
        wait = 0 if self._failure_status == UsageError.exit_status else _LAST_WORDS_SECONDS
        self._kill_time = time.monotonic() + wait
        if self._failure_status not in FINAL_STATUSES:
            _send(signal.SIGTERM, running)

    def _act_on_stop_request(self, running: list[psutil.Popen]) -> None:
        if self._stop_requests and not self._asked_to_save:
            # mpirun passes SIGUSR1 on and waits. After SIGTERM it would kill its ranks within seconds.
            _send(signal.SIGUSR1, running)
            self._asked_to_save = True
            self._kill_time = min(self._kill_time, time.monotonic() + self._grace_seconds)

    def _must_kill(self) -> bool:
        requests = self._stop_requests
        asked_again = bool(requests) and requests[-1] - requests[0] > _SAME_SIGNAL_SECONDS
        return asked_again or time.monotonic() >= self._kill_time

    def _note_descendants(self) -> None:
        for child in self._children:
            with contextlib.suppress(psutil.Error):
                self._descendants.update(child.children(recursive=True))
        self._next_search = time.monotonic() + _DESCENDANT_SEARCH_SECONDS


@contextlib.contextmanager
def _recorded_stop_requests() -> Iterator[list[float]]:
    """Yields a list that gets the time of each signal to stop. An ignored signal, as under nohup, stays ignored."""
    times: list[float] = []

    def record(number: int, frame: object) -> None:
        times.append(time.monotonic())

    earlier_handlers = {}
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            earlier_handlers[number] = signal.signal(number, record)
    try:
        yield times
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _start(process: Process, stdout: IO[bytes] | None) -> psutil.Popen:
    try:
        return psutil.Popen(
            process.command,
            env={**os.environ, **process.env},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            # Ctrl-C then reaches the launcher alone, which asks for a checkpoint.
            start_new_session=True,
            preexec_fn=_end_with_the_launcher,
        )
    except OSError as error:
        raise UsageError(f"cannot run {process.command[0]}: {error.strerror}") from error


def _end_with_the_launcher() -> None:
    """Runs in a new child. It asks the kernel for a SIGTERM when its parent dies, even of SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _send(number: signal.Signals, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _describe(status: int) -> str:
    try:
        cause = signal.Signals(status - _SIGNAL_STATUS_BASE)
    except ValueError:
        return f"status {status}"
    return f"status {status} (a rank died of {cause.name})"
