"""CSV and TSV as people save them: any usual separator, a title above the header, blank rows, stray quotes."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.lines import MAX_LINE_CHARACTERS, read_lines
from tf_examples.errors import UsageError

Row = tuple[int, list[str]]

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "-"})
# In this order, because a file with semicolons may have as many decimal commas.
_SEPARATORS = "\t;,|"
_SAMPLE_LINES = 200
_LONGEST_CELL_LINES = 200
_TITLE_ROWS = 10
_LOOKS_NUMERIC = re.compile(r"[-+\u2212]?[\d.,\s]*\d[\d.,]*(?:[eE][-+]?\d+)?")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


def column_key(name: str) -> str:
    """What stays the same when a header is typed again."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name


@dataclass(frozen=True)
class Delimited:
    path: Path
    separator: str
    # False where quotes are part of the text, as in GLUE's files.
    quoted: bool
    width: int
    # None where the file has no header.
    header: list[str] | None
    first_line: int

    def rows(self) -> Iterator[Row]:
        """Each row's line number and its `width` cells."""
        lines = itertools.dropwhile(lambda line: line[0] < self.first_line, read_lines(self.path))
        for number, cells in _split(lines, self.separator, self.quoted, self.width):
            if len(cells) < self.width or any(cells[self.width :]):
                if cells[0].startswith("#"):
                    continue
                shown = self.separator.join(cells)[:80]
                raise UsageError(f"{self.path}, line {number}: {len(cells)} fields, not {self.width}: {shown!r}")
            if cells[: self.width] != self.header:
                yield number, cells[: self.width]


def open_delimited(path: Path, known_names: Collection[str] = ()) -> Delimited:
    """A row is the header if it has one of `known_names`, or is all words where numbers follow."""
    sample = list(itertools.islice((line for line in read_lines(path) if line[1].strip()), _SAMPLE_LINES))
    separators = _SEPARATORS
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0][1])):
        separators, sample = declared[1], sample[1:]

    def fit(separator: str) -> tuple[float, int]:
        widths = collections.Counter(len(cells) for _, cells in _split(iter(sample), separator, True, 0))
        width, count = max(widths.items(), key=lambda item: (item[1], item[0]), default=(1, 0))
        return (count / widths.total(), width) if width > 1 else (0.0, 1)

    fits = {separator: fit(separator) for separator in separators}
    best = max(share for share, _ in fits.values())
    separator = next(separator for separator, (share, _) in fits.items() if share >= 0.8 * best)
    width = fits[separator][1]
    whole_rows = (line for _, line in sample if line.count("\t") + 1 == width and line.count('"') % 2 == 0)
    quoted = separator != "\t" or all(_parse([line], "\t") for line in whole_rows)
    rows = list(_split(iter(sample), separator, quoted, width))
    if not rows:
        raise UsageError(f"{path} is empty")
    position = _header_position(rows, width, {column_key(name) for name in known_names})
    if position is None:
        full = (number for number, cells in rows if len(cells) >= width and sum(map(bool, cells)) >= min(2, width))
        return Delimited(path, separator, quoted, width, None, next(full, rows[0][0]))
    number, header = rows[position]
    while not header[-1]:  # a spreadsheet pads every row to its widest
        header = header[:-1]
    return Delimited(path, separator, quoted, len(header), header, number + 1)


def _header_position(rows: list[Row], width: int, known: set[str]) -> int | None:
    for position, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        filled = [cell for cell in cells if cell]
        below = [later for _, later in rows[position + 1 :] if len(later) >= width]
        used = sum(any(later[column] for later in below) for column in range(width))
        # The first name may be empty, above a data frame's index.
        if len(filled) < max(min(2, width), used - 1) or len(cells) < used:
            continue
        if known & set(map(column_key, filled)):
            return position
        for column, name in enumerate(cells[:width]):
            values = [later[column] for later in below if later[column].lower() not in MISSING]
            numbers = sum(bool(_LOOKS_NUMERIC.fullmatch(value)) for value in values)
            is_word = name.lower() not in MISSING and not re.fullmatch(r"[\W\de]*|[0-9a-f]{8,}", name)
            if is_word and numbers > 0.9 * len(values):
                return position
        if len(filled) > 2:
            return None
    return None


def _parse(lines: list[str], separator: str) -> list[str] | None:
    try:
        return next(csv.reader(["\n".join(lines)], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _split(lines: Iterator[tuple[int, str]], separator: str, quoted: bool, width: int) -> Iterator[Row]:
    """The rows that are not blank. A line whose quotes make no sense keeps them as text."""
    ahead: collections.deque[tuple[int, str]] = collections.deque()
    while item := (ahead.popleft() if ahead else next(lines, None)):
        number, line = item
        cells = _parse([line], separator) if quoted and '"' in line else None
        if cells is None and quoted and line.count('"') % 2:
            ahead.extend(itertools.islice(lines, max(0, _LONGEST_CELL_LINES - len(ahead))))
            end = next((place for place, (_, text) in enumerate(ahead, 1) if text.count('"') % 2), 0)
            group = [line, *(text for _, text in itertools.islice(ahead, end))]
            # Two stray quotes must not swallow the whole rows between them.
            are_rows = all(text.count(separator) + 1 == width for text in group) and (separator == "\t" or end > 1)
            if not are_rows and (cells := _parse(group, separator)):
                for _ in range(end):
                    ahead.popleft()
        if cells is None or (len(cells) < width == line.count(separator) + 1):
            cells = line.split(separator)
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield number, cells
