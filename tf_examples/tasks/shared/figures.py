"""Matplotlib figures, written without a display."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_examples.errors import import_extra
from tf_examples.files import written_aside


@contextlib.contextmanager
def figure(path: Path, rows: int = 1, columns: int = 1) -> Iterator[list[Any]]:
    """Yields the panels, row by row."""
    drawing = import_extra("matplotlib.figure", "plots").Figure((4.2 * columns, 3.6 * rows), layout="constrained")
    yield list(drawing.subplots(rows, columns, squeeze=False).flat)
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(path) as scratch:
        drawing.savefig(scratch, dpi=90)
