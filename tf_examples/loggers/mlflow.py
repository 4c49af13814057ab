"""Curves for MLflow."""

from __future__ import annotations

import os
import re
import time
from typing import Any

from tf_examples.callbacks.base import Logs, Run
from tf_examples.config.stored import recipe_as_tree
from tf_examples.config.trees import flatten
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text, write_text
from tf_examples.loggers.base import Logger
from tf_examples.loggers.settings import MlflowSettings

# In the run folder. It lets a resumed run continue the same MLflow run.
RUN_ID_FILE = "mlflow-run-id.txt"


class MlflowLogger(Logger):
    """Logs `train/<name>` and `eval/<name>`, with the recipe that the run started from as its parameters."""

    def __init__(self, settings: MlflowSettings) -> None:
        super().__init__(settings)
        # MLflow reports its own use to its makers by default, and training touches no host that the user did not name.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = import_extra("mlflow", "mlflow")
        self._client: Any = None
        self._run_id: str | None = None

    def open(self, run: Run) -> None:
        id_file = run.folder / RUN_ID_FILE
        try:
            self._client = self._mlflow.MlflowClient()
            if run.first_step and id_file.exists():
                run_id = read_text(id_file).strip()
                self._client.update_run(run_id, status="RUNNING")
            else:
                run_id = self._create_run(run)
        except self._mlflow.exceptions.MlflowException as error:
            raise UsageError(f"--loggers=mlflow: {error.message}") from error
        write_text(id_file, f"{run_id}\n")
        self._run_id = run_id

    def log(self, step: int, split: str, values: Logs) -> None:
        milliseconds = round(time.time() * 1000)
        metrics = [
            self._mlflow.entities.Metric(_allowed_name(f"{split}/{name}"), value, milliseconds, step)
            for name, value in values.items()
        ]
        self._client.log_batch(self._run_id, metrics=metrics)

    def close(self, succeeded: bool) -> None:
        if self._run_id is not None:
            self._client.set_terminated(self._run_id, "FINISHED" if succeeded else "FAILED")

    def _create_run(self, run: Run) -> str:
        name = self.settings.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", "tf-examples")
        experiment = self._client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(name)
        created = self._client.create_run(experiment_id, run_name=self.settings.name or run.folder.resolve().name)
        parameters = [
            self._mlflow.entities.Param(_allowed_name(key), str(value))
            for key, value in flatten(recipe_as_tree(run.recipe)).items()
        ]
        self._client.log_batch(created.info.run_id, params=parameters)
        return str(created.info.run_id)


def _allowed_name(name: str) -> str:
    """A metric may be named after a class, and MLflow allows few characters."""
    return re.sub(r"[^\w\-. /]", "_", name)
