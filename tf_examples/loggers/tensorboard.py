"""Curves for TensorBoard."""

from __future__ import annotations

import socket
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tf_examples.callbacks.base import Logs, Run
from tf_examples.loggers.base import Logger

EVENTS_FOLDER = "tensorboard"


class TensorBoardLogger(Logger):
    """Writes into `tensorboard/train` and `tensorboard/eval` in the run folder."""

    def open(self, run: Run) -> None:
        folder = run.folder / EVENTS_FOLDER
        self._files = {split: EventFile(folder / split, run.first_step) for split in ("train", "eval")}

    def log(self, step: int, split: str, values: Logs) -> None:
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in values.items()])
        self._files[split].add(Event(step=step, summary=summary))


class EventFile:
    """Written in line, unlike TensorFlow's writers, so that a full disk is an error here and not on another thread."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self.add(Event(file_version="brain.Event:2"))
        # This tells TensorBoard to forget the steps that a killed run took after its last checkpoint.
        self.add(Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
