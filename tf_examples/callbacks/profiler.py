"""`--profile_steps`."""

from __future__ import annotations

import contextlib

import tensorflow as tf

from tf_examples.callbacks.base import Callback, Logs, Run
from tf_examples.loggers.tensorboard import EVENTS_FOLDER
from tf_examples.private_apis import trace_step


class Profiler(Callback):
    """Traces some steps, counted from 1, for TensorBoard's profiler."""

    chief_only = True

    def __init__(self, steps: range) -> None:
        self._steps = steps
        self._profile = contextlib.ExitStack()
        self._step_marker = contextlib.ExitStack()

    def on_step_begin(self, run: Run) -> None:
        step = run.step + 1
        if step not in self._steps:
            return
        if step in (self._steps[0], run.first_step + 1):
            self._profile.enter_context(tf.profiler.experimental.Profile(str(run.folder / EVENTS_FOLDER)))
        self._step_marker.enter_context(trace_step(step))

    def on_step_end(self, run: Run, logs: Logs) -> None:
        self._step_marker.close()
        if run.step == self._steps[-1]:
            self._profile.close()

    def close(self, succeeded: bool) -> None:
        self._step_marker.close()
        self._profile.close()
