"""Curves for Weights & Biases."""

from __future__ import annotations

import os
from typing import Any

from tf_examples.callbacks.base import Logs, Run
from tf_examples.config.stored import recipe_as_tree
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text, write_text
from tf_examples.loggers.base import Logger
from tf_examples.loggers.settings import WandbSettings

# In the run folder. It lets a resumed run continue the same W&B run.
RUN_ID_FILE = "wandb-run-id.txt"


class WandbLogger(Logger):
    """Logs `train/<name>` and `eval/<name>` against `step`, with the recipe as the run's config."""

    def __init__(self, settings: WandbSettings) -> None:
        super().__init__(settings)
        self._wandb = import_extra("wandb", "wandb")
        self._wandb_run: Any = None

    def open(self, run: Run) -> None:
        id_file = run.folder / RUN_ID_FILE
        stored_id = read_text(id_file).strip() if run.first_step and id_file.exists() else None
        try:
            self._wandb_run = self._wandb.init(
                project=self.settings.project or os.environ.get("WANDB_PROJECT", "tf-examples"),
                entity=self.settings.entity,
                name=self.settings.name or run.folder.resolve().name,
                tags=self.settings.tags or None,
                config=recipe_as_tree(run.recipe),
                allow_val_change=True,
                dir=run.folder,
                id=stored_id,
                resume="allow" if stored_id else None,
            )
        except self._wandb.Error as error:
            raise UsageError(f"--loggers=wandb: {error}; WANDB_MODE=offline logs without an account") from error
        write_text(id_file, f"{self._wandb_run.id}\n")
        # W&B's own step may only rise, and a resumed run repeats the steps after its last checkpoint.
        self._wandb_run.define_metric("*", step_metric="step")

    def log(self, step: int, split: str, values: Logs) -> None:
        self._wandb_run.log({"step": step, **{f"{split}/{name}": value for name, value in values.items()}})

    def close(self, succeeded: bool) -> None:
        if self._wandb_run is not None:
            self._wandb_run.finish(exit_code=0 if succeeded else 1)
