"""Matplotlib figures, written without a display."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_examples.errors import import_extra
from tf_examples.files import written_aside

# The size of one panel, in inches.
_PANEL_WIDTH = 4.2
_PANEL_HEIGHT = 3.6
_DOTS_PER_INCH = 90


@contextlib.contextmanager
def figure(path: Path, rows: int = 1, columns: int = 1) -> Iterator[list[Any]]:
    """Give a grid of panels to draw on, and save it when the block ends without an error.

    Args:
        path: The picture to write. Its suffix chooses the format, and its folder is made if need be.
        rows: The number of rows of panels.
        columns: The number of columns of panels.

    Yields:
        The panels' Matplotlib axes, row by row.

    Example:
        >>> with figure(Path("loss.png")) as (panel,):
        ...     panel.plot(steps, losses)
    """
    matplotlib_figure = import_extra("matplotlib.figure", "plots")
    drawing = matplotlib_figure.Figure((_PANEL_WIDTH * columns, _PANEL_HEIGHT * rows), layout="constrained")
    yield list(drawing.subplots(rows, columns, squeeze=False).flat)
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(path) as scratch:
        drawing.savefig(scratch, dpi=_DOTS_PER_INCH)
