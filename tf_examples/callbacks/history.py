"""Keeps each epoch's logs, for the result's `.history`."""

from __future__ import annotations

from tf_examples.callbacks.base import Callback, Logs, Run


class History(Callback):
    """Like Keras's callback of the same name.

    Attributes:
        history: A list for each name in the epochs' logs. A `val_` list has an entry for each epoch that was evaluated.
    """

    def __init__(self) -> None:
        self.history: dict[str, list[float]] = {}

    def on_epoch_end(self, run: Run, epoch: int, logs: Logs) -> None:
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
