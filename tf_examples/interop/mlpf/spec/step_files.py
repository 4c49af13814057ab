"""The history, predictions and plots that particleflow 3 writes at each validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tf_examples.callbacks.base import Logs, Run
from tf_examples.engine.runtime import Runtime
from tf_examples.interop.mlpf.configuration import MOMENTUM_TERMS
from tf_examples.interop.mlpf.experiments import HISTORY_FOLDER
from tf_examples.interop.mlpf.records import Recorder, draw_sample, write_history
from tf_examples.interop.mlpf.samples import Sample

_LOSS_NAMES = {
    "loss": "Total",
    "loss/presence": "Classification_binary",
    "loss/cls": "Classification",
    **{f"loss/{term}": f"Regression_{term}" for term in MOMENTUM_TERMS},
}


class StepFiles(Recorder):
    """Writes `history/step_N.json`, `preds_step_N/` and `plots_step_N/`, under particleflow's names.

    Args:
        runtime: The started job.
        copies: The text to write under each name in the run folder.
        samples: The test samples, which are predicted at each validation.
        makes_plots: Whether their physics is drawn.

    Attributes:
        test_metrics: On rank 0, the physics of each test sample at the last validation.
    """

    def __init__(
        self, runtime: Runtime, copies: Mapping[str, str], samples: Sequence[Sample], makes_plots: bool
    ) -> None:
        super().__init__(runtime, copies)
        self.test_metrics: dict[str, dict[str, float | None]] = {}
        self._samples = samples
        self._makes_plots = makes_plots
        self._last_step_logs: Logs = {}

    def on_step_end(self, run: Run, logs: Logs) -> None:
        self._last_step_logs = logs

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        self.on_chief(run, lambda: self._write(run, metrics))

    def _write(self, run: Run, metrics: Logs) -> None:
        path = run.folder / HISTORY_FOLDER / f"step_{run.step}.json"
        # A resumed run repeats the validation of its first step.
        if run.step == run.first_step and path.exists():
            return
        history: dict[str, Any] = {"train": _losses(self._last_step_logs), "valid": _losses(metrics)}
        for sample in self._samples:
            predictions = run.folder / f"preds_step_{run.step}" / sample.name
            physics = self.predict(run, sample, predictions)
            if physics and self._makes_plots:
                draw_sample(sample, predictions, run.recipe, run.folder / f"plots_step_{run.step}" / sample.name)
            self.test_metrics[sample.name] = physics
            for name, value in physics.items():
                if name.startswith("jet_ratio_"):
                    history[f"step/{sample.name}/jet_ratio/{name}"] = value
        write_history(path, history)


def _losses(logs: Logs) -> dict[str, float]:
    return {theirs: logs[ours] for ours, theirs in _LOSS_NAMES.items() if ours in logs}
