"""Ends this process after a failure, so that the whole job ends, and a shared message is printed once."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

from tf_examples.distributed.world import World, discover
from tf_examples.errors import Failure, Stopped, UsageError

# How long other ranks wait for rank 0 to report an error that it probably has too.
_CHIEF_GRACE_SECONDS = 3.0
# How long rank 0 waits for another rank to print the traceback of an error that both report.
_TRACEBACK_GRACE_SECONDS = 0.5
# How long ranks that all fail together wait for each other to leave Horovod.
_SHUTDOWN_SECONDS = 10.0


def leave_on(failure: Failure) -> NoReturn:
    """Print a failure's message, and exit with its status."""
    message = str(failure) if isinstance(failure, Stopped) else f"error: {failure}"
    if failure.on_every_rank:
        _leave_horovod()
    leave(failure.exit_status, message, failure.on_every_rank)


def leave(status: int, message: str, on_every_rank: bool) -> NoReturn:
    """Print `message` and exit. If every rank has the same message, only rank 0 prints it."""
    world = _world()
    if world.launcher == "slurm":
        # srun ends the other ranks with SIGTERM, and would report that in place of this status.
        with contextlib.suppress(ValueError):  # only the main thread may set a handler
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if world.rank:
        # The first rank to exit makes the launcher end the rest, so a shared error is printed once.
        if on_every_rank or status == UsageError.exit_status:
            time.sleep(_CHIEF_GRACE_SECONDS)
        message = "" if on_every_rank else f"rank {world.rank}: {message}"
    if message:
        print(message, file=sys.stderr, flush=True)
    if world.size > 1:
        # An orderly exit would wait for ranks that may be gone.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def end_job_on_uncaught_exception() -> None:
    """Give a user's script the exit statuses of the commands, and keep a failed rank from waiting for the others."""
    hook = sys.excepthook
    if not (isinstance(hook, functools.partial) and hook.func is _on_uncaught_exception):
        sys.excepthook = functools.partial(_on_uncaught_exception, hook)


def _on_uncaught_exception(
    earlier_hook: Callable[..., object], kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    is_interactive = sys.flags.interactive or "ps1" in vars(sys)
    has_other_ranks = _world().size > 1
    if isinstance(error, Failure) and not is_interactive:
        if has_other_ranks:
            time.sleep(_TRACEBACK_GRACE_SECONDS)
        leave_on(error)
    earlier_hook(kind, error, trace)
    if has_other_ranks:
        leave(1, "error: the script failed", on_every_rank=False)


def _leave_horovod() -> None:
    """Open MPI 5 aborts a rank whose peer on another host exits without notice, and reports a status of its own."""
    horovod = sys.modules.get("horovod.tensorflow")
    if horovod is not None:
        # On a thread, because this waits for the other ranks, and one of them may be gone.
        shutdown = threading.Thread(target=horovod.shutdown, daemon=True)
        shutdown.start()
        shutdown.join(_SHUTDOWN_SECONDS)


def _world() -> World:
    try:
        return discover()
    except UsageError:
        return World()
