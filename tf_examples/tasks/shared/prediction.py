"""What the tasks' `predict` methods share: finding and reading pictures, and writing results."""

from __future__ import annotations

import colorsys
import csv
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps

from tf_examples.console import progress_bar
from tf_examples.data import images
from tf_examples.data.classification.folders import image_files
from tf_examples.errors import UsageError
from tf_examples.files import write_text, written_aside
from tf_examples.runs import CONFUSION_FILE

T = TypeVar("T")


def find_images(inputs: Sequence[Path], flag: str = "--input") -> list[Path]:
    """Each named file, and the pictures at any depth in each named folder."""
    found: list[Path] = []
    for path in inputs:
        if not (files := image_files(path) if path.is_dir() else [path]):
            raise UsageError(f"{flag}: no images were found in {path}")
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


def top_classes(probabilities: np.ndarray, class_names: Sequence[str], top_k: int) -> dict[str, Any]:
    top = [
        {
            "label": class_names[index] if index < len(class_names) else str(index),
            "index": index,
            "probability": float(f"{probabilities[index]:.6g}"),
        }
        for index in np.argsort(-probabilities, kind="stable")[:top_k].tolist()
    ]
    return {**top[0], "top": top}


def write_rows(rows: Iterable[Mapping[str, Any]], folder: Path) -> dict[str, Any]:
    """A line for each row, as JSON Lines, and as CSV without the lists."""
    paths, count = [folder / "predictions.jsonl", folder / "predictions.csv"], 0
    with (
        written_aside(paths[0]) as lines_path,
        written_aside(paths[1]) as table_path,
        lines_path.open("w", encoding="utf-8") as lines,
        table_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as table_file,
    ):
        table = csv.writer(table_file)
        for count, row in enumerate(rows, 1):
            lines.write(json.dumps(row) + "\n")
            cells = {name: value for name, value in row.items() if not isinstance(value, list)}
            if count == 1:
                table.writerow(cells)
            table.writerow(spreadsheet_text(value) if isinstance(value, str) else value for value in cells.values())
    return {"examples": count, "files": [str(path) for path in paths]}


def write_png(path: Path, picture: np.ndarray | Image.Image) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(path) as scratch:
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(scratch, "PNG")
    return path


def write_confusion(folder: Path, class_names: Sequence[str], counts: np.ndarray) -> None:
    """A row for each true class."""
    write_text(
        folder / CONFUSION_FILE, json.dumps({"classes": list(class_names), "counts": counts.astype(int).tolist()})
    )


def output_names(paths: Sequence[Path]) -> list[str]:
    """Each path's own name, numbered where an earlier one has it too."""
    names: dict[str, str] = {}
    for path in paths:
        choices = (f"{path.name}-{number}" if number > 1 else path.name for number in itertools.count(1))
        name = next(choice for choice in choices if choice.casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())


def class_colours(count: int) -> np.ndarray:
    """Hues a golden angle apart, so that neighbours differ."""
    hues = [
        colorsys.hsv_to_rgb((0.62 + 0.382 * number) % 1, 0.9, 1 - 0.3 * (number % 3 == 2))
        for number in range(max(1, count))
    ]
    return (np.array(hues) * 255).astype(np.uint8)


def picture_grid(rows: Sequence[Sequence[np.ndarray]], cell: int = 256) -> Image.Image:
    grid = Image.new("RGB", (cell * len(rows[0]), cell * len(rows)), "white")
    for row, pictures in enumerate(rows):
        for column, pixels in enumerate(pictures):
            picture = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8))
            grid.paste(ImageOps.contain(picture, (cell - 4, cell - 4)), (column * cell + 2, row * cell + 2))
    return grid
