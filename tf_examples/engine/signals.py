"""Turns SIGTERM into a request to save and stop."""

from __future__ import annotations

import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Iterator

# mpirun kills its ranks within seconds of SIGTERM but forwards SIGUSR1 and waits, so launchers send that.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


@contextlib.contextmanager
def stop_requests(on_signal: Callable[[signal.Signals], None]) -> Iterator[threading.Event]:
    """Yields an event that a stop signal sets. `on_signal` runs at once, on another thread, even in mid-step."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def listen() -> None:
        while received := reader.recv(1):
            if received[0] in STOP_SIGNALS:
                requested.set()
                on_signal(signal.Signals(received[0]))

    listener = threading.Thread(target=listen, name="signals", daemon=True)
    listener.start()
    handlers = {number: signal.signal(number, lambda *_: requested.set()) for number in STOP_SIGNALS}
    wakeup = signal.set_wakeup_fd(writer.fileno())
    try:
        yield requested
    finally:
        signal.set_wakeup_fd(wakeup)
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        writer.close()
        listener.join()
        reader.close()
