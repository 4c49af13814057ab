"""Writes predictions as JSON Lines and CSV, and names the files that hold them."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.files import spreadsheet_text, write_text, written_aside
from tf_examples.runs import CONFUSION_FILE


def top_classes(probabilities: np.ndarray, class_names: Sequence[str], top_k: int) -> dict[str, Any]:
    """Describe a classifier's answer for one example.

    Args:
        probabilities: The probability of each class, [classes].
        class_names: The name of each class. A class beyond its end is named by its index.
        top_k: How many classes to list.

    Returns:
        The `label`, `index` and `probability` of the likeliest class, and as `top` those of the `top_k` likeliest.

    Example:
        >>> top_classes(np.array([0.2, 0.8]), ["cat", "dog"], 2)["label"]
        'dog'
    """
    likeliest_first = np.argsort(-probabilities, kind="stable")
    top = []
    for index in likeliest_first[:top_k].tolist():
        label = class_names[index] if index < len(class_names) else str(index)
        probability = float(f"{probabilities[index]:.6g}")
        top.append({"label": label, "index": index, "probability": probability})
    return {**top[0], "top": top}


def write_rows(rows: Iterable[Mapping[str, Any]], folder: Path) -> dict[str, Any]:
    """Write a line for each row to `predictions.jsonl` and to `predictions.csv`, which leaves lists out.

    Args:
        rows: Dictionaries of JSON values, all with the same keys. They are read one at a time.
        folder: Where to write.

    Returns:
        What `Predictor.predict_files` returns: the number of `examples`, and the `files` written.
    """
    jsonl_path = folder / "predictions.jsonl"
    csv_path = folder / "predictions.csv"
    count = 0
    with (
        written_aside(jsonl_path) as jsonl_scratch,
        written_aside(csv_path) as csv_scratch,
        jsonl_scratch.open("w", encoding="utf-8") as jsonl_file,
        csv_scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as csv_file,
    ):
        table = csv.writer(csv_file)
        for row in rows:
            jsonl_file.write(json.dumps(row) + "\n")
            cells = {name: value for name, value in row.items() if not isinstance(value, list)}
            if count == 0:
                table.writerow(cells.keys())
            table.writerow(spreadsheet_text(value) if isinstance(value, str) else value for value in cells.values())
            count += 1
    return {"examples": count, "files": [str(jsonl_path), str(csv_path)]}


def write_confusion(folder: Path, class_names: Sequence[str], counts: np.ndarray) -> None:
    """Store a confusion matrix for `report`. `counts` is [true classes, predicted classes]."""
    matrix = {"classes": list(class_names), "counts": counts.astype(int).tolist()}
    write_text(folder / CONFUSION_FILE, json.dumps(matrix))


def output_names(paths: Sequence[Path]) -> list[str]:
    """Return each path's own name, numbered where an earlier path has it too, in any letter case."""
    names = []
    taken: set[str] = set()
    for path in paths:
        name = path.name
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{path.name}-{number}"
        taken.add(name.casefold())
        names.append(name)
    return names
