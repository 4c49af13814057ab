"""The names of a run folder's result files, and its curves. Reading them needs no TensorFlow."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

METRICS_FILE = "metrics.jsonl"
RESULT_FILE = "result.json"
CONFUSION_FILE = "confusion.json"


def read_curves(folder: Path, split: str | None = None) -> list[dict[str, Any]]:
    """Read a run's `metrics.jsonl`, leaving out any line that was cut off when the run was killed.

    Args:
        folder: The run folder.
        split: `train` or `eval` to read that split's records only.

    Returns:
        The records in the order of the file. Each has `step`, `split` and the numbers logged at that step.

    Example:
        >>> [record["loss"] for record in read_curves(Path("run"), "eval")]
        [0.41, 0.29]
    """
    path = folder / METRICS_FILE
    if not path.exists():
        return []
    records = []
    for line in path.read_bytes().splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if _is_record(record) and split in (None, record["split"]):
            records.append(record)
    return records


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("step"), int) and "split" in value
