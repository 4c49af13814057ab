"""A figure in the style of high-energy physics, with its heading."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.errors import import_extra
from tf_examples.files import written_aside

# Laid over mplhep's style, which is made for a larger figure.
_STYLE = {
    "font.size": 17,
    "axes.labelsize": 19,
    "axes.titlesize": 17,
    "xtick.labelsize": 16,
    "ytick.labelsize": 16,
    "legend.fontsize": 15,
    "legend.title_fontsize": 14,
    "axes.linewidth": 1.4,
    "xtick.major.size": 9,
    "ytick.major.size": 9,
    "xtick.minor.size": 4.5,
    "ytick.minor.size": 4.5,
    "savefig.bbox": "standard",
}
_DOTS_PER_INCH = 120
# In inches. Fixed margins line up the plots of a talk, and spare the extra passes of an automatic layout.
_SINGLE_PANEL = (6.6, 5.2)
_GRID_PANEL = (4.6, 3.8)
_LEFT = 1.2
_RIGHT = 0.35
_BOTTOM = 0.95
_TOP = 0.9
_TITLE = 0.45
_STRIP = 1.4
_GAP = 0.15
_GRID_COLUMNS = 3


class Heading(NamedTuple):
    """The words above a plot: a bold `name` and an italic `status` on one line, and `details` below them."""

    name: str
    status: str
    details: str


class Canvas:
    """One figure. A plot asks it once for a `panel` or a `grid`, and draws on that.

    Attributes:
        figure: Matplotlib's figure.
        files: What was written, once the figure is saved.
    """

    def __init__(self, heading: Heading) -> None:
        self.figure = import_extra("matplotlib.figure", "plots").Figure()
        self.files: list[Path] = []
        self._heading = heading

    def panel(self, note: str = "", left: float = _LEFT, right: float = _RIGHT, bottom: float = _BOTTOM) -> Any:
        """Return the axes of a single plot, with `note` in the upper left corner. The margins are in inches."""
        width, height = _SINGLE_PANEL
        self.figure.set_size_inches(left + width + right, bottom + height + _TOP)
        axes = self._add_axes(left, bottom, width, height)
        axes.text(0.04, 0.955, note, transform=axes.transAxes, va="top", fontsize=15, linespacing=1.3)
        self._write_heading(left)
        return axes

    def panel_and_ratio(self, note: str = "") -> tuple[Any, Any]:
        """Return the axes of a single plot, and those of a strip below it that has the same x."""
        axes = self.panel(note, bottom=_BOTTOM + _STRIP + _GAP)
        width, _ = _SINGLE_PANEL
        strip = self._add_axes(_LEFT, _BOTTOM, width, _STRIP)
        strip.sharex(axes)
        axes.tick_params(which="both", labelbottom=False)
        return axes, strip

    def grid(self, titles: Sequence[str]) -> list[Any]:
        """Return the axes of a small plot for each title, row by row."""
        columns = min(len(titles), _GRID_COLUMNS)
        rows = math.ceil(len(titles) / columns)
        width, height = _GRID_PANEL
        cell_width = _LEFT + width + _RIGHT
        cell_height = _BOTTOM + height + _TITLE
        self.figure.set_size_inches(columns * cell_width, rows * cell_height + _TOP)
        panels = []
        for number, title in enumerate(titles):
            row, column = divmod(number, columns)
            axes = self._add_axes(column * cell_width + _LEFT, (rows - 1 - row) * cell_height + _BOTTOM, width, height)
            axes.set_title(title, loc="right", y=1)
            panels.append(axes)
        self._write_heading(_LEFT)
        return panels

    def _add_axes(self, left: float, bottom: float, width: float, height: float) -> Any:
        full_width, full_height = self.figure.get_size_inches()
        return self.figure.add_axes((left / full_width, bottom / full_height, width / full_width, height / full_height))

    def _write_heading(self, left: float) -> None:
        _, top = self.figure.get_size_inches()
        inches = self.figure.dpi_scale_trans
        name = self.figure.text(left, top - 0.42, self._heading.name, transform=inches, weight="bold", fontsize=22)
        self.figure.text(left, top - 0.77, self._heading.details, transform=inches, fontsize=16)
        # The status starts where the name ends, on the same baseline.
        self.figure.axes[0].annotate(
            self._heading.status,
            (1, top - 0.42),
            xycoords=(name, inches),
            xytext=(8, 0),
            textcoords="offset points",
            style="italic",
            annotation_clip=False,
        )


# Draws one plot.
Plot = Callable[[Canvas], None]


@contextlib.contextmanager
def canvas_for(stem: Path, heading: Heading) -> Iterator[Canvas]:
    """Give a canvas, and save it as `stem` with `.png` and `.pdf`. The style holds only inside the block."""
    matplotlib = import_extra("matplotlib", "plots")
    mplhep = import_extra("mplhep", "mlpf")
    with matplotlib.rc_context({**mplhep.style.CMS, **_STYLE}):
        canvas = Canvas(heading)
        yield canvas
        stem.parent.mkdir(parents=True, exist_ok=True)
        for kind in ("png", "pdf"):
            path = stem.with_name(f"{stem.name}.{kind}")
            with written_aside(path) as scratch:
                canvas.figure.savefig(scratch, format=kind, dpi=_DOTS_PER_INCH)
            canvas.files.append(path)
