"""Shows a run's progress on standard error."""

from __future__ import annotations

import math

from tqdm import tqdm

from tf_examples.callbacks.base import Callback, Logs, Run
from tf_examples.console import progress_bar, say, shows_bars


class ProgressBar(Callback):
    """A bar on a terminal, and elsewhere a line for each log step."""

    chief_only = True

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_train_begin(self, run: Run) -> None:
        if shows_bars():
            self._bar = progress_bar(run.total_steps, "training", "step", run.first_step)

    def advance(self, steps: int) -> None:
        """Count steps as they are sent to the device, which needs no wait for their results."""
        if self._bar is not None:
            self._bar.update(steps)

    def on_log(self, run: Run, logs: Logs) -> None:
        loss = logs.get("loss", math.nan)
        line = f"loss {loss:.4f}  rate {logs['learning_rate']:.3g}  {logs['examples_per_second']:,.1f} examples/s"
        if logs["skipped_steps"]:
            line += f"  {logs['skipped_steps']} skipped"
        if self._bar is not None:
            self._bar.set_postfix_str(line, refresh=False)
        else:
            say(f"step {run.step}/{run.total_steps}  {line}")

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        say(f"step {run.step}  evaluation: {describe_metrics(metrics)}")

    def close(self, succeeded: bool) -> None:
        if self._bar is not None:
            self._bar.close()


def describe_metrics(metrics: Logs) -> str:
    """Return the metrics on one line, without details such as `dice/liver`."""
    return "  ".join(f"{name} {value:.4f}" for name, value in metrics.items() if "/" not in name)
