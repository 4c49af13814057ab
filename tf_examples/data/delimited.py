"""CSV and TSV files as people save them, with any usual separator and perhaps a title above the header.

CleverCSV finds the dialect and Python's `csv` parses the rows. This module finds where the table starts.
"""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.lines import MAX_LINE_CHARACTERS, read_lines
from tf_examples.errors import UsageError

# The cells that stand for a missing value, in lower case.
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "-"})

# The first that fits is taken: a file with tabs may have commas in every row, but not the other way round.
_SEPARATORS = "\t;,|"
# CleverCSV favours many columns, so two columns that fit perfectly may get only half of the best score.
_FITTING_SHARE_OF_BEST_SCORE = 0.5
# Excel reads and writes a first line such as `sep=;`.
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?')
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 30_000
_LINES_SEARCHED_FOR_QUOTES = 100_000
_MAX_TITLE_ROWS = 10
_LEAST_SHARE_OF_NUMBERS = 0.9
_NUMBER = re.compile(r"[-+\u2212]?[\d.,\s]*\d[\d.,]*(?:[eE][-+]?\d+)?")
# Digits with punctuation, or a hash in hexadecimal.
_NOT_A_NAME = re.compile(r"[\W\de]*|[0-9a-f]{8,}")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class Row(NamedTuple):
    """The cells of one row, and the number of the line on which it starts."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Delimited:
    """A CSV or TSV file whose layout is known. `open_delimited` makes one.

    Attributes:
        path: The file.
        separator: The character between cells.
        quoted: False where quotes are part of the text, as in GLUE's files.
        width: The number of columns.
        header: The names of the columns, or None if the file has no header.
        first_line: The number of the line on which the table starts, below any title.
    """

    path: Path
    separator: str
    quoted: bool
    width: int
    header: list[str] | None
    first_line: int

    def rows(self) -> Iterator[Row]:
        """Yield each row with `width` cells. Blank rows, comments, the header and its repeats are left out."""
        for row in _read_rows(self.path, self.first_line, self.separator, self.quoted, strict=True):
            line, cells = row
            if len(cells) < self.width or any(cells[self.width :]):
                if cells[0].startswith("#"):
                    continue
                shown = self.separator.join(cells)[:80]
                raise UsageError(f"{self.path}, line {line}: {len(cells)} fields, not {self.width}: {shown!r}")
            del cells[self.width :]
            if cells != self.header:
                yield row


def column_key(name: str) -> str:
    """Return what stays the same when a column's name is typed again: `unit_price` for `Unit Price`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name


def open_delimited(path: Path, known_names: Collection[str] = ()) -> Delimited:
    """Find the dialect and the header of a CSV or TSV file.

    Args:
        path: The file, which may be gzipped.
        known_names: Names that a column may have. A row is the header if it has one of them, or if it has a word
            above a column of numbers.

    Example:
        >>> table = open_delimited(Path("reviews.csv"), ["label"])
        >>> table.header, next(table.rows())
        (['text', 'label'], Row(line=2, cells=['A fine film', '1']))
    """
    declared_separator, start_line = _declared_separator(path)
    sample = _sample_lines(path, start_line)
    separator, quoted = _detect_dialect(sample, declared_separator or _SEPARATORS)
    rows = _first_rows(path, start_line, separator, quoted)
    width = _usual_width(rows)
    if width == 1:
        # In a file of one column, a comma or a semicolon is part of the text.
        separator, quoted = _detect_dialect(sample, declared_separator or "\t")
        rows = _first_rows(path, start_line, separator, quoted)

    header_row = _find_header(rows, width, {column_key(name) for name in known_names})
    if header_row is None:
        return Delimited(path, separator, quoted, width, None, _first_full_row(rows, width).line)
    header = header_row.cells
    # A spreadsheet pads every row to the width of the widest.
    while not header[-1]:
        header = header[:-1]
    return Delimited(path, separator, quoted, len(header), header, header_row.line)


def _read_rows(path: Path, first_line: int, separator: str, quoted: bool, *, strict: bool) -> Iterator[Row]:
    """Yield the rows that are not blank, from `first_line` on."""
    lines = (text + "\n" for number, text in read_lines(path) if number >= first_line)
    quote = '"' if quoted else None
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for raw_cells in reader:
            cells = list(map(str.strip, raw_cells))
            if any(cells):
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}); write a quote inside one as two"
        ) from error


def _declared_separator(path: Path) -> tuple[str | None, int]:
    """Return the separator that the file names, if it does, and the number of the first line after that."""
    for number, text in read_lines(path):
        declaration = _SEPARATOR_LINE.fullmatch(text)
        if declaration:
            return declaration[1], number + 1
        if text.strip():
            return None, number
    raise UsageError(f"{path} is empty")


def _sample_lines(path: Path, first_line: int) -> list[str]:
    """Return the first lines, and then later lines with quotes, since the first ones may have none."""
    sample: list[str] = []
    quotes = 0
    for number, text in itertools.islice(read_lines(path), first_line - 1, _LINES_SEARCHED_FOR_QUOTES):
        is_early = number < first_line + _SAMPLE_ROWS
        if text.strip() and (is_early or '"' in text):
            sample.append(text + "\n")
            quotes += text.count('"')
        # An odd number of quotes means that a cell goes on in the next line.
        if len(sample) >= 2 * _SAMPLE_ROWS and quotes % 2 == 0:
            break
    return sample


def _detect_dialect(sample: list[str], separators: str) -> tuple[str, bool]:
    """Return the separator, and whether quotes enclose cells."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    candidates = []
    for separator in separators:
        for quote in _possible_quotes(sample, separator):
            candidates.append(SimpleDialect(separator, quote, escapechar=""))
    text = "".join(sample)[:_SAMPLE_CHARACTERS]
    results = ConsistencyDetector(skip=False).compute_consistency_scores(text, candidates)
    scores = {dialect: results[dialect].Q or 0.0 for dialect in candidates}

    least_score = _FITTING_SHARE_OF_BEST_SCORE * max(scores.values())
    separator = next(str(dialect.delimiter) for dialect in candidates if scores[dialect] >= least_score)
    best = max((dialect for dialect in candidates if dialect.delimiter == separator), key=scores.__getitem__)
    return separator, bool(best.quotechar)


def _possible_quotes(sample: list[str], separator: str) -> list[str]:
    """Return the quote characters to consider, the likelier first. An empty one means that quotes are plain text."""
    is_tsv = separator == "\t"
    try:
        rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return [""] if is_tsv else ["", '"']
    # Valid quotes may still be text: TSV has no rule for them, and two stray ones may have whole rows between them.
    may_enclose_rows = any("".join(cells).count("\n") > 1 for cells in rows)
    return ['"', ""] if is_tsv or may_enclose_rows else ['"']


def _first_rows(path: Path, first_line: int, separator: str, quoted: bool) -> list[Row]:
    # Not strict, because a title may have any quotes.
    rows = list(itertools.islice(_read_rows(path, first_line, separator, quoted, strict=False), _SAMPLE_ROWS))
    if not rows:
        raise UsageError(f"{path} is empty")
    return rows


def _usual_width(rows: list[Row]) -> int:
    """Return the commonest number of cells in a row, and the larger one in a tie."""
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _find_header(rows: list[Row], width: int, known_keys: set[str]) -> Row | None:
    for position, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        rows_below = [later.cells for later in rows[position + 1 :] if len(later.cells) >= width]
        columns = [_column_of(rows_below, index) for index in range(width)]
        used_columns = sum(any(column) for column in columns)
        names = [cell for cell in row.cells if cell]
        # One name may be empty, above the index of a data frame.
        fewest_names = max(min(2, width), used_columns - 1)
        is_title = len(names) < fewest_names or len(row.cells) < used_columns
        if is_title:
            continue
        if any(column_key(name) in known_keys for name in names):
            return row
        if any(_is_word_above_numbers(cell, column) for cell, column in zip(row.cells, columns, strict=False)):
            return row
        # Two cells may be a note such as "Exported,Monday". More are a row of data.
        if len(names) > 2:
            return None
    return None


def _column_of(rows: list[list[str]], index: int) -> list[str]:
    return [cells[index] for cells in rows]


def _is_word_above_numbers(cell: str, column: list[str]) -> bool:
    if cell.lower() in MISSING or _NOT_A_NAME.fullmatch(cell):
        return False
    values = [value for value in column if value.lower() not in MISSING]
    numbers = [value for value in values if _NUMBER.fullmatch(value)]
    return len(numbers) > _LEAST_SHARE_OF_NUMBERS * len(values)


def _first_full_row(rows: list[Row], width: int) -> Row:
    """Return the first row below the title, in a file without a header."""
    for row in rows:
        filled_cells = sum(bool(cell) for cell in row.cells)
        if len(row.cells) >= width and filled_cells >= min(2, width):
            return row
    return rows[0]
