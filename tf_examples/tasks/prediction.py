"""What the tasks' `predict` methods share: finding and reading pictures, and writing labels."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..console import progress_bar
from ..data import images
from ..data.classification.folders import image_files
from ..errors import UsageError
from ..files import written_aside

T = TypeVar("T")


def find_images(inputs: Sequence[Path]) -> list[Path]:
    """Each named file, and the pictures at any depth in each named folder."""
    found: list[Path] = []
    for path in inputs:
        if not (files := image_files(path) if path.is_dir() else [path]):
            raise UsageError(f"--input: no images were found in {path}")
        found += files
    return list(dict.fromkeys(found))


def read_images(paths: Sequence[Path], skip_bad: bool, prepare: Callable[[np.ndarray], T]) -> Iterator[tuple[Path, T]]:
    """`prepare` of each upright RGB picture, on threads. Bad files are named together, once all have been tried."""

    def read(path: Path) -> T | images.BadImage:
        try:
            with path.open("rb") as file:
                images.check(file)
            pixels = images.decode_with_pillow(path.read_bytes())
        except images.BadImage as problem:
            return problem
        except (OSError, ValueError, SyntaxError) as error:
            return images.BadImage(f"cannot be read: {error}")
        return prepare(pixels)

    problems = []
    with progress_bar(len(paths), "predicting", "image") as bar:
        for path, result in zip(paths, images.in_parallel(read, paths), strict=True):
            bar.update()
            if isinstance(result, images.BadImage):
                problems.append(f"{path} {result}")
            elif skip_bad or not problems:
                yield path, result
    images.report_bad(problems, skip_bad)


def spreadsheet_text(text: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def write_labels(
    rows: Iterable[tuple[Path, np.ndarray]], class_names: Sequence[str], top_k: int, folder: Path
) -> dict[str, Any]:
    """A line for each file and its classes' probabilities, as JSON Lines and as CSV."""
    paths, count = [folder / "predictions.jsonl", folder / "predictions.csv"], 0
    with (
        written_aside(paths[0]) as lines_path,
        written_aside(paths[1]) as table_path,
        lines_path.open("w", encoding="utf-8") as lines,
        table_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as table_file,
    ):
        table = csv.writer(table_file)
        table.writerow(["file", "label", "index", "probability"])
        for path, probabilities in rows:
            top = [
                {
                    "label": class_names[index] if index < len(class_names) else str(index),
                    "index": index,
                    "probability": float(f"{probabilities[index]:.6g}"),
                }
                for index in np.argsort(-probabilities, kind="stable")[:top_k].tolist()
            ]
            lines.write(json.dumps({"file": str(path), **top[0], "top": top}) + "\n")
            label, index, probability = top[0].values()
            table.writerow([spreadsheet_text(str(path)), spreadsheet_text(label), index, probability])
            count += 1
    return {"examples": count, "files": [str(path) for path in paths]}
