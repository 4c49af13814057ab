"""Splits the lines of a CSV or TSV file into rows, where some quotes enclose cells and others are only text.

Python's `csv` parses each row. This module decides what it cannot: two stray quotes on different lines look just like
one cell with line breaks, which would swallow the rows between them.
"""

from __future__ import annotations

import collections
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.lines import MAX_LINE_CHARACTERS
from tf_examples.errors import UsageError

# A line's number and its text.
Line = tuple[int, str]

# A number, a date or an id.
_CODE = re.compile(r"\S*\d\S*")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class Row(NamedTuple):
    """The cells of one row, and the number of the line on which it starts."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class RowSplitter:
    """Turns the lines of one file into rows.

    Attributes:
        path: The file, for messages.
        separator: The character between cells.
        quoted: False where no quotes enclose cells, as in GLUE's files.
        width: The usual number of cells, or 0 while that is unknown.
        sample: Some lines of the table, without the header, which show what its rows look like.
    """

    path: Path
    separator: str
    quoted: bool
    width: int = 0
    sample: Sequence[str] = ()

    def rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        """Yield the rows that are not blank."""
        usual = _UsualRows(self)
        ahead: collections.deque[Line] = collections.deque()
        while True:
            line = ahead.popleft() if ahead else next(lines, None)
            if line is None:
                return
            number, text = line
            if self.quoted and '"' in text:
                cells = self.parse(text) or self._broken_row(line, ahead, lines, usual)
                # Two stray quotes in one line may enclose a separator.
                if len(cells) < self.width == text.count(self.separator) + 1:
                    cells = text.split(self.separator)
            else:
                cells = text.split(self.separator)
            cells = list(map(str.strip, cells))
            if any(cells):
                yield Row(number, cells)

    def parse(self, text: str) -> list[str] | None:
        """Return the cells of one line, or None if its quotes do not pair up."""
        return self._first_row(iter([text]))

    def cells_of(self, text: str) -> list[str]:
        """Return the cells of one line, with the quotes as text if they do not pair up."""
        return [cell.strip() for cell in self.parse(text) or text.split(self.separator)]

    def _first_row(self, texts: Iterator[str]) -> list[str] | None:
        try:
            return next(csv.reader(texts, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return None

    def _broken_row(
        self, line: Line, ahead: collections.deque[Line], lines: Iterator[Line], usual: _UsualRows
    ) -> list[str]:
        """Return the row that starts with a line whose quotes do not pair up. Its further lines leave `ahead`."""
        number, text = line
        taken: list[Line] = []

        def texts() -> Iterator[str]:
            yield text + "\n"
            characters = len(text)
            while characters <= MAX_LINE_CHARACTERS:
                following = ahead.popleft() if ahead else next(lines, None)
                if following is None:
                    return
                taken.append(following)
                characters += len(following[1]) + 1
                yield following[1] + "\n"

        cells = self._first_row(texts())
        if cells and not self._are_separate_rows(line, [later for _, later in taken], cells, usual):
            return cells
        is_open_at_the_end = not taken and self.parse(text + '"') is not None
        if is_open_at_the_end and usual.are_all_quoted:
            raise UsageError(f"{self.path}, line {number}: a quoted cell is not closed; the file may be cut short")
        ahead.extendleft(reversed(taken))
        return text.split(self.separator)

    def _are_separate_rows(self, first: Line, later: list[str], joined: list[str], usual: _UsualRows) -> bool:
        """Whether lines that can be read as the one row `joined` are rather a row each."""
        if not self.width:
            return False
        rows = [self.cells_of(text) for text in [first[1], *later] if text.strip()]
        full_count = sum(len(cells) == self.width for cells in rows)
        if 2 * full_count <= len(rows):
            return False
        if len(joined) != self.width:
            return True
        if len(rows[0]) != self.width or len(rows[-1]) != self.width:
            return False

        # The first line's cells before the quote, and the last line's after it, are the same in both readings.
        broken = next(index for index, cell in enumerate(joined) if "\n" in cell)
        before = range(broken)
        after = range(broken + 1, self.width)
        likeness = usual.likeness(rows[0], after, joined) + usual.likeness(rows[-1], before, joined)
        for cells in rows[1:-1]:
            likeness += usual.likeness(cells, [*before, *after], joined) if len(cells) == self.width else -1
        if likeness:
            return likeness > 0

        # The other columns hold free text too, so only the manner of writing is left to go by.
        is_prose = f"{self.separator} " in joined[broken] and not usual.have_spaces
        has_doubled_quotes = '"' in joined[broken]
        if is_prose or has_doubled_quotes or joined[broken].endswith(self.separator):
            return False
        if self.width > 1 and (len(rows) > 2 or self.separator == "\t"):
            return True
        if usual.have_quoted_cells:
            return False
        if self.width == 1:
            return "," not in joined[broken]
        raise UsageError(
            f"{self.path}, line {first[0]}: this line and the next may be two rows with stray quotes, or one row; "
            "save the file with every cell in quotes, and each quote inside a cell doubled"
        )


def _outside_cells(splitter: RowSplitter) -> list[str]:
    """Return the sample without the lines that may be inside a cell with line breaks."""
    if not splitter.sample:
        return []
    trusting = RowSplitter(splitter.path, splitter.separator, splitter.quoted)
    return [splitter.sample[row.line] for row in trusting.rows(enumerate(splitter.sample))]


class _UsualRows:
    """What the rows in a splitter's sample look like."""

    def __init__(self, splitter: RowSplitter) -> None:
        texts = [text for text in _outside_cells(splitter) if len(splitter.parse(text) or ()) == splitter.width]
        quoted_cell = re.compile(rf'(^|{re.escape(splitter.separator)}) *"')
        has_quoted_cell = [bool(quoted_cell.search(text)) for text in texts]
        self.have_quoted_cells = any(has_quoted_cell)
        self.are_all_quoted = bool(texts) and all(has_quoted_cell)
        self.have_spaces = any(f"{splitter.separator} " in text for text in texts if '"' not in text)

        rows = [splitter.cells_of(text) for text in texts]
        self._values = [{cells[index] for cells in rows} for index in range(splitter.width)]
        self._holds_codes = [all(_CODE.fullmatch(cell) for cell in values if cell) for values in self._values]

    def likeness(self, cells: list[str], columns: Sequence[int], known_row: list[str]) -> int:
        """Return how many of the cells in `columns` suit their column, less how many do not."""
        likeness = 0
        for index in columns:
            cell = cells[index]
            known_cell = known_row[index].strip()
            if cell in self._values[index] or cell == known_cell:
                likeness += 1
            elif self._holds_codes[index] and _CODE.fullmatch(known_cell):
                likeness += 1 if _CODE.fullmatch(cell) else -1
        return likeness
