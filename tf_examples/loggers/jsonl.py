"""`metrics.jsonl`, which every run has."""

from __future__ import annotations

import json
import math
import time

from tf_examples.callbacks.base import Logs, Run
from tf_examples.files import write_text
from tf_examples.loggers.base import Logger
from tf_examples.runs import METRICS_FILE, read_curves


class JsonLinesLogger(Logger):
    """One JSON object for each point, with its `step`, `split` and `time`."""

    def open(self, run: Run) -> None:
        self._path = run.folder / METRICS_FILE
        # A killed run may have logged steps after its last checkpoint, and those are about to be taken again.
        kept = [record for record in read_curves(run.folder) if record["step"] <= run.first_step]
        write_text(self._path, "".join(json.dumps(record) + "\n" for record in kept))

    def log(self, step: int, split: str, values: Logs) -> None:
        record = {"step": step, "split": split, "time": round(time.time(), 3), **json_safe(values)}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")


def json_safe(values: Logs) -> dict[str, float | None]:
    """Return the values with None in place of NaN and infinity, which JSON lacks."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
