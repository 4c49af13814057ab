"""Reads a run folder's curves, without TensorFlow."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

METRICS_FILE = "metrics.jsonl"
RESULT_FILE = "result.json"
CONFUSION_FILE = "confusion.json"


def read_curves(folder: Path, split: str | None = None) -> list[dict[str, Any]]:
    """The records of `metrics.jsonl`, without a line that a kill cut off."""
    path, records = folder / METRICS_FILE, []
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.exists() else ():
        try:
            record = json.loads(line)
            if isinstance(record["step"], int) and record["split"] == (split or record["split"]):
                records.append(record)
        except (ValueError, KeyError, TypeError):
            continue
    return records
