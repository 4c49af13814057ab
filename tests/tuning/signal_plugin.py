"""Makes a process signal itself at the moment in SIGNAL_AT, which is `SIGNAL FOLDER STEP`, so that no test times it."""

import os
import signal

from tf_examples.callbacks.progress import ProgressBar


def send_at(run, moment):
    name, *place = os.environ["SIGNAL_AT"].split()
    if place == [run.folder.name, moment]:
        os.kill(os.getpid(), signal.Signals[name])


ProgressBar.on_step_end = lambda self, run, logs: send_at(run, str(run.step))
ProgressBar.on_train_end = lambda self, run, logs: send_at(run, "end")
