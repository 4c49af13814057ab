"""CSV and TSV files as people save them, with any usual separator and perhaps a title above the header.

CleverCSV finds the separator and `quotes.py` splits the rows. This module finds where the table starts.
"""

from __future__ import annotations

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.lines import read_lines
from tf_examples.data.quotes import Line, Row, RowSplitter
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
_SHORT_NAME = re.compile(r"[^\W\d][\w/()-]*( [\w/()-]+){0,2}")
_LEAST_ROWS_PER_CATEGORY = 5
# What the columns of a file without a header are called.
_NUMBERED_COLUMN = re.compile(r"column_\d+")


@dataclass(frozen=True)
class Delimited:
    """A CSV or TSV file whose layout is known. `open_delimited` makes one.

    Attributes:
        path: The file.
        separator: The character between cells.
        splitter: Turns its lines into rows.
        width: The number of columns.
        header: The names of the columns, or None if the file has no header.
        first_line: The number of the line on which the table starts, below any title.
    """

    path: Path
    separator: str
    splitter: RowSplitter
    width: int
    header: list[str] | None
    first_line: int

    def rows(self) -> Iterator[Row]:
        """Yield each row with `width` cells. Blank rows, comments, the header and its repeats are left out."""
        for row in self.splitter.rows(_lines_from(self.path, self.first_line)):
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
        known_names: Names that a column may have. A row is the header if it has one of them, if it has a word
            above a column of numbers, or if it has a name above a column of categories. The last does not count if
            a name such as `column_1` is known.

    Example:
        >>> table = open_delimited(Path("reviews.csv"), ["label"])
        >>> table.header, next(table.rows())
        (['text', 'label'], Row(line=2, cells=['A fine film', '1']))
    """
    declared_separator, start_line = _declared_separator(path)
    sample = _sample_lines(path, start_line)
    separator = _detect_separator(sample, declared_separator or _SEPARATORS)
    width = _usual_width(_first_rows(RowSplitter(path, separator, quoted=True), start_line))
    if width == 1:
        # In a file of one column, a comma or a semicolon is part of the text.
        separator = declared_separator or "\t"
    splitter = RowSplitter(path, separator, _may_quote(path, sample, separator, width), width, sample[1:])
    rows = _first_rows(splitter, start_line)

    header_row = _find_header(rows, width, {column_key(name) for name in known_names})
    first_line = (header_row or _first_full_row(rows, width)).line
    first_data_line = first_line + 1 if header_row else first_line
    splitter = dataclasses.replace(splitter, sample=_sample_lines(path, first_data_line))
    if header_row is None:
        return Delimited(path, separator, splitter, width, None, first_line)
    header = header_row.cells
    # A spreadsheet pads every row to the width of the widest.
    while not header[-1]:
        header = header[:-1]
    return Delimited(path, separator, splitter, len(header), header, first_line)


def _lines_from(path: Path, first_line: int) -> Iterator[Line]:
    return itertools.islice(read_lines(path), first_line - 1, None)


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
            sample.append(text)
            quotes += text.count('"')
        # An odd number of quotes means that a cell goes on in the next line.
        if len(sample) >= 2 * _SAMPLE_ROWS and quotes % 2 == 0:
            break
    return sample


def _detect_separator(sample: list[str], separators: str) -> str:
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    lines = [text + "\n" for text in sample]
    candidates = []
    for separator in separators:
        for quote in _possible_quotes(lines, separator):
            candidates.append(SimpleDialect(separator, quote, escapechar=""))
    text = "".join(lines)[:_SAMPLE_CHARACTERS]
    results = ConsistencyDetector(skip=False).compute_consistency_scores(text, candidates)
    scores = {dialect: results[dialect].Q or 0.0 for dialect in candidates}

    least_score = _FITTING_SHARE_OF_BEST_SCORE * max(scores.values())
    return next(str(dialect.delimiter) for dialect in candidates if scores[dialect] >= least_score)


def _may_quote(path: Path, sample: list[str], separator: str, width: int) -> bool:
    """TSV has no rule for quotes. They are all text if some row has a pair of them that encloses no whole cell."""
    if separator != "\t":
        return True
    splitter = RowSplitter(path, separator, quoted=True)
    whole_rows = [text for text in sample if text.count("\t") + 1 == width and text.count('"') % 2 == 0]
    # In a file of one column, any line may be the middle of a cell, where quotes are doubled.
    return all(splitter.parse(text) or (width == 1 and '""' in text) for text in whole_rows)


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


def _first_rows(splitter: RowSplitter, first_line: int) -> list[Row]:
    rows = list(itertools.islice(splitter.rows(_lines_from(splitter.path, first_line)), _SAMPLE_ROWS))
    if not rows:
        raise UsageError(f"{splitter.path} is empty")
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
        expects_no_header = any(_NUMBERED_COLUMN.fullmatch(key) for key in known_keys)
        if not expects_no_header and _are_names_above_categories(row.cells, columns):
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


def _are_names_above_categories(cells: list[str], columns: list[list[str]]) -> bool:
    """Whether a row is short names that no later row has, and one stands above a few values that all repeat."""
    is_above_categories = False
    for cell, column in zip(cells, columns, strict=False):
        if not cell:
            continue
        counts = collections.Counter(value.casefold() for value in column if value)
        if not _SHORT_NAME.fullmatch(cell) or cell.casefold() in counts:
            return False
        values_repeat = min(counts.values(), default=0) > 1
        if values_repeat and counts.total() >= _LEAST_ROWS_PER_CATEGORY * len(counts):
            is_above_categories = True
    return is_above_categories


def _first_full_row(rows: list[Row], width: int) -> Row:
    """Return the first row below the title, in a file without a header."""
    for row in rows:
        filled_cells = sum(bool(cell) for cell in row.cells)
        if len(row.cells) >= width and filled_cells >= min(2, width):
            return row
    return rows[0]
