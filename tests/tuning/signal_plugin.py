"""A logger that sends its own process the signal in SIGNAL_AT, which is `NAME FOLDER STEP`."""

import os
import signal

import tf_examples


@tf_examples.register_logger("signal")
class Signaller(tf_examples.Logger):
    def log(self, step, split, values):
        pass

    def on_step_end(self, run, logs):
        self._send_at(run, str(run.step))

    def on_train_end(self, run, logs):
        self._send_at(run, "end")

    def _send_at(self, run, moment):
        name, *place = os.environ["SIGNAL_AT"].split()
        if place == [run.folder.name, moment]:
            os.kill(os.getpid(), signal.Signals[name])
