"""One worker of a search. It takes trials from the folder and trains them, until none is left.

A worker may have several ranks. Then rank 0 alone uses the folder, and tells the others what it finds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tf_examples.config.options import Options
from tf_examples.console import say
from tf_examples.engine.runtime import everywhere
from tf_examples.engine.signals import count_stop_requests
from tf_examples.errors import RunError, Stopped
from tf_examples.jobs import Job
from tf_examples.trials import TrialRecord, count_states, trial_folder
from tf_examples.tuning import trial
from tf_examples.tuning.folder import SearchFolder
from tf_examples.tuning.settings import Method
from tf_examples.tuning.space import describe_point
from tf_examples.tuning.trial_options import Objective, options_of_trial, train_command


@dataclasses.dataclass(frozen=True)
class Worker:
    """This process's part in a search.

    Attributes:
        options: The options that all trials share.
        job: The job at the first point of the space, which is known to work. Its runtime connects the ranks.
        folder: The opened search.
        objective: What the trials are compared by.
        method: The sampler and the pruner.
    """

    options: Options
    job: Job
    folder: SearchFolder
    objective: Objective
    method: Method

    def run(self) -> dict[str, Any]:
        """Train trials until none is left, and return the result object."""
        runtime = self.job.runtime
        requests_before = count_stop_requests()
        while claimed := runtime.from_chief(self.folder.claim):
            trial.free_memory()
            try:
                outcome = self._train(claimed["number"], claimed["point"])
                runtime.from_chief(lambda: self._finish(claimed["number"], outcome))  # noqa: B023
            except (Exception, KeyboardInterrupt) as error:
                # A lost rank may be the trial's own doing. Any other orderly end is not held against it.
                if runtime.strategy.world.size == 1 or (runtime.strategy.is_chief and isinstance(error, Stopped)):
                    self.folder.put_back()
                raise
            finally:
                self.folder.release()
            if runtime.strategy.any(count_stop_requests() > requests_before):
                raise Stopped(f"stopped after trial {claimed['number']}; run again to resume")
        return runtime.from_chief(self._result)

    def _train(self, number: int, point: Mapping[str, Any]) -> dict[str, Any]:
        runtime = self.job.runtime
        path = trial_folder(self.folder.path, number)
        has_checkpoint = runtime.from_chief(lambda: any(path.glob("checkpoints/step-*.safetensors")))
        say(f"\ntrial {number} {'goes on' if has_checkpoint else 'begins'}: {describe_point(point)}")
        try:
            options = options_of_trial(self.options, point, self.objective, self.method)
            options = dataclasses.replace(options, model_dir=str(path))
            return trial.run_trial(options, self.folder, self.objective.metric, self.method.evaluations)
        except Exception as error:
            outcome = trial.outcome_of_error(error, has_checkpoint, runtime.strategy.world.size)
            if outcome is None:
                raise
        if outcome["state"] == "failed":
            # If settings that worked fail too, as when the data has gone, this raises and the trial stays open.
            trial.rehearse(self.job, self.objective)
        return outcome

    def _finish(self, number: int, outcome: Mapping[str, Any]) -> None:
        self.folder.finish(**outcome)
        table = self.folder.summarize()
        record = table.trials[number]
        line = f"trial {number} {record.state}: {record.reason or self._describe_score(record)}"
        best = table.ranked()[0]
        if best.state == "complete":
            line += f"; the best is trial {best.number}, with {self._describe_score(best)}"
        say(line)

    def _describe_score(self, record: TrialRecord) -> str:
        return f"{self.objective.metric} {record.score:.4g}"

    def _result(self) -> dict[str, Any]:
        table = self.folder.summarize()
        counts = count_states(table.trials)
        first = table.ranked()[0]
        if counts["running"]:
            say(f"other workers still train {counts['running']} trial(s); the last to end prints the final result")
        elif not counts["complete"]:
            problem = f"no trial was completed; trial {first.number} {first.state}: {first.reason}"
            raise everywhere(RunError(problem))
        return {
            "model_dir": str(self.folder.path),
            "metric": table.metric,
            "direction": table.direction,
            "trials": {"total": len(table.trials), **counts},
            "best": self._describe_best(first) if counts["complete"] else None,
        }

    def _describe_best(self, best: TrialRecord) -> dict[str, Any]:
        options = options_of_trial(self.options, best.settings, self.objective, self.method)
        return {
            "trial": best.number,
            "score": best.score,
            "settings": best.settings,
            "model_dir": str(trial_folder(self.folder.path, best.number)),
            "command": train_command(options, self.job.runtime.strategy.world.size),
        }
