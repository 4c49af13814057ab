"""The recipe's `patience`."""

from __future__ import annotations

from tf_examples.callbacks.base import Callback, Logs, Run
from tf_examples.console import say


class EarlyStopping(Callback):
    """Stops the run when `patience` periodic evaluations in a row have not beaten the best, and ends it on the best.

    It keeps no state: the best checkpoint has its step, so a resumed run stops where an unbroken one would.
    """

    def __init__(self, patience: int, eval_steps: int) -> None:
        self._patience = patience
        self._eval_steps = eval_steps

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        if run.best is None or run.step == run.total_steps:
            return
        if run.step - run.best.step >= self._patience * self._eval_steps:
            say(
                f"stopping early: no better result in {self._patience} evaluation(s), "
                f"so the run ends on the weights of step {run.best.step}"
            )
            run.stop_training = True
            run.end_on_best = True
