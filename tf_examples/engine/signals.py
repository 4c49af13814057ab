"""Turns SIGTERM into a request to save and stop."""

from __future__ import annotations

import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Iterator

# mpirun kills its ranks within seconds of SIGTERM but forwards SIGUSR1 and waits, so launchers send that.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)

_received: list[signal.Signals] = []


def count_stop_requests() -> int:
    """Return how many stop signals this process has caught. One that comes as a run ends is otherwise forgotten."""
    return len(_received)


@contextlib.contextmanager
def stop_requests(on_signal: Callable[[signal.Signals], None]) -> Iterator[threading.Event]:
    """Yield an event that a stop signal sets. `on_signal` runs at once, on another thread, even in mid-step."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def listen() -> None:
        # Python writes each signal's number to the socket. An empty read means that the socket was closed.
        for received in iter(lambda: reader.recv(1), b""):
            if received[0] in STOP_SIGNALS:
                _received.append(signal.Signals(received[0]))
                requested.set()
                on_signal(signal.Signals(received[0]))

    listener = threading.Thread(target=listen, name="signals", daemon=True)
    listener.start()
    earlier_handlers = {number: signal.signal(number, lambda *_: requested.set()) for number in STOP_SIGNALS}
    earlier_wakeup_fd = signal.set_wakeup_fd(writer.fileno())
    try:
        yield requested
    finally:
        signal.set_wakeup_fd(earlier_wakeup_fd)
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        writer.close()
        listener.join()
        reader.close()
