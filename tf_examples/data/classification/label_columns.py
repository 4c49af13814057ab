"""Decides which columns of a table are the labels, and whether they hold one class, several classes or numbers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from tf_examples.data.classification import layout
from tf_examples.data.classification.label_table import Cell, LabelTable
from tf_examples.data.classification.labelled import LabelKind
from tf_examples.data.delimited import MISSING, column_key
from tf_examples.data.numbers import parse_number
from tf_examples.errors import UsageError

ROBOFLOW_TABLE = "_classes.csv"

# A name of an earlier group is taken before one of a later group.
_LABEL_NAMES = (
    ("label", "labels", "target", "targets"),
    ("class", "classes", "class_name", "classname", "label_name", "fine_label", "category", "categories", "tags"),
    ("class_id", "classid", "class_index", "label_id", "category_id", "diagnosis", "dx", "finding_labels", "y"),
)
_BOOKKEEPING = re.compile(
    r"|unnamed.*|index|idx|id|(image|img|patient|lesion|study|row)_?(id|name)|.*(path|paths|url|file_?name|date|time)"
    r"|k?_?fold|width|height|source|licen[cs]e|author|caption|text|description|usage|remarks?|notes?|comments?"
)
# Columns that say whose image it is. A patient has several lesions or studies, so patients come first.
_GROUP_COLUMNS = (
    re.compile(r"(patient|subject|participant)_?(id|no|number|name)?|person_?id"),
    re.compile(r"(lesion|case|study)_?(id|no|number)|study_?instance_?uid"),
)
_SPLIT_COLUMNS = ("split", "set", "subset", "data_set", "dataset", "partition", "phase", "usage", "mode", "stage")
_VALIDATION_FLAGS = ("is_valid", "is_val", "is_validation")
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "-1": 0}
_CLASS_WORDS = {"label", "labels", "class", "classid", "category", "id", "diagnosis", "digit", "type", "grade", "level"}
_QUANTITY_WORDS = {"age", "boneage", "score", "price", "count", "weight", "angle", "value", "amount", "area", "speed"}
_PLURAL_WORDS = {"labels", "tags", "classes", "categories", "genres", "genre", "attributes", "ids", "targets"}
_NEGATIONS = {"no", "not", "non", "without"}
# Whole numbers with no more different values than this are classes, if they repeat.
_MAX_PLAIN_CLASSES = 20
# So many of the different cells are compared with each other.
_COMPARED_CELLS = 300
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)(?:[.,]0+)?")
# As NumPy's `savetxt` writes every number.
_WITH_EXPONENT = re.compile(r"-?\d(?:\.\d+)?[eE]\+0\d")


def is_missing(cell: Cell) -> bool:
    """Return whether a cell has no value. An empty list has one: it says that no class applies."""
    return isinstance(cell, str) and cell.lower() in MISSING


def plain_name(cell: str) -> str:
    """Return the class that a cell names: 3 and 3.0 are one class."""
    if _WITH_EXPONENT.fullmatch(cell):
        cell = str(float(cell))
    number = _WHOLE_NUMBER.fullmatch(cell)
    return str(int(number[1])) if number else cell


def flag_of(cell: Cell) -> int | None:
    """Return 1 or 0 for a cell that says whether a class applies, and None for any other."""
    return _FLAGS.get(plain_name(cell).lower() or "0") if isinstance(cell, str) else None


def row_splits(table: LabelTable) -> tuple[str, list[str]] | None:
    """Return the column that says which split each row is in, and those splits, if there is such a column."""
    for name, cells in table.columns.items():
        if column_key(name) in _VALIDATION_FLAGS and _are_flags(cells):
            return name, [layout.VALIDATION if flag_of(cell) else layout.TRAIN for cell in cells]
        if column_key(name) in _SPLIT_COLUMNS:
            splits = {cell: layout.split_named(cell) for cell in set(map(str, cells))}
            if all(splits.values()):
                return name, [str(splits[str(cell)]) for cell in cells]
    return None


def row_groups(table: LabelTable, labels: Sequence[str]) -> list[str]:
    """Return each row's patient, else its lesion or study, else an empty text. The columns `labels` are no groups."""
    names = []
    for pattern in _GROUP_COLUMNS:
        names += [name for name in table.columns if pattern.fullmatch(column_key(name)) and name not in labels]
    groups = []
    for row in range(len(table)):
        stated = (f"{name}={table.columns[name][row]}" for name in names if not is_missing(table.columns[name][row]))
        groups.append(next(stated, ""))
    return groups


def has_usual_name(column: str) -> bool:
    """Return whether a column's name says that it holds labels."""
    return any(column_key(column) in names for names in _LABEL_NAMES)


def candidate_columns(table: LabelTable, image_column: str | None) -> list[str]:
    """Return the columns that could be labels: those that have values, and are not bookkeeping."""
    splits = row_splits(table)
    taken = {image_column, splits[0] if splits else None}
    filled = [name for name, cells in table.columns.items() if name not in taken and not all(map(is_missing, cells))]
    if table.path.name == ROBOFLOW_TABLE:
        return filled
    others = [name for name in filled if not _BOOKKEEPING.fullmatch(column_key(name))]
    # Among columns of 0 and 1, `text` or `date` is a class like any other.
    if others and all(_are_flags(table.columns[name]) for name in others):
        flags = [name for name in filled if name and "fold" not in name.lower() and _are_flags(table.columns[name])]
        return flags if len(others) > 1 else others
    return others


def choose_label_columns(table: LabelTable, image_column: str | None, submission: LabelTable | None) -> list[str]:
    """Return the columns of labels. `submission` is a competition's sample answer, which has the columns to predict."""
    candidates = candidate_columns(table, image_column)
    if not candidates:
        raise UsageError(f"{table.path} has no labels; its columns are {', '.join(table.columns)}; see data.label")
    asked_for = [table.find(name) for name in list(submission.columns)[1:]] if submission else []
    if asked_for and all(name in candidates for name in asked_for):
        return [name for name in candidates if name in asked_for]
    candidates = [name for name in candidates if name in table.class_names] or candidates
    if len(candidates) == 1 or table.path.name == ROBOFLOW_TABLE:
        return candidates
    are_all_flags = all(_are_flags(table.columns[name]) for name in candidates)
    for usual_names in _LABEL_NAMES[:1] if are_all_flags else _LABEL_NAMES:
        named = [name for name in candidates if column_key(name) in usual_names]
        if named and _say_the_same(table, named):
            return named[:1]
        if named:
            break
    if are_all_flags:
        return candidates
    if _say_the_same(table, candidates):
        # Of a class's number and its name, the name reads better.
        return [min(candidates, key=lambda name: _are_numbers(_texts(table.columns[name])))]
    raise UsageError(
        f"{table.path}: the label could be in any of {', '.join(candidates)}; name it with --set data.label=NAME, "
        "or several with data.label=[A,B]"
    )


def _say_the_same(table: LabelTable, names: Sequence[str]) -> bool:
    """Whether the columns divide the rows into the same classes."""
    columns = [list(map(str, table.columns[name])) for name in names]
    combinations = len(set(zip(*columns, strict=True)))
    return len(names) == 1 or (combinations < len(table) and all(len(set(cells)) == combinations for cells in columns))


def choose_kind(table: LabelTable, names: Sequence[str], submission: LabelTable | None) -> LabelKind:
    """Return what the label columns hold."""
    if len(names) > 1 or table.path.name == ROBOFLOW_TABLE:
        columns = [table.columns[name] for name in names]
        if not all(map(_are_flags, columns)):
            return "number"
        classes_in_row = {sum(flag_of(cell) or 0 for cell in row) for row in zip(*columns, strict=True)}
        return "single" if classes_in_row == {1} and len(names) > 1 else "multiple"
    (name,) = names
    cells = table.columns[name]
    if any(isinstance(cell, list) for cell in cells):
        return "multiple"
    if name in table.class_names:
        return "single"
    texts = _texts(cells)
    words = set(column_key(name).split("_"))
    if all(text.startswith("[") and text.endswith("]") for text in texts):
        return "multiple"
    if all(_WHOLE_NUMBER.fullmatch(plain_name(text)) for text in texts):
        return _kind_of_whole_numbers(table, name, texts, submission)
    separator = list_separator(texts)
    # In `1,5` the comma is a decimal mark only where commas do not separate the cells.
    may_be_list = separator == " " or (separator == "," and (table.separator == "," or words & _PLURAL_WORDS))
    if not may_be_list and _are_mostly_numbers(texts):
        return "number"
    if separator == "," and not words & (_PLURAL_WORDS | _CLASS_WORDS) and _are_numbers(texts):
        return "number"
    return "multiple" if separator and _are_lists(texts, separator, bool(words & _PLURAL_WORDS)) else "single"


def _kind_of_whole_numbers(table: LabelTable, name: str, texts: list[str], submission: LabelTable | None) -> LabelKind:
    values = {int(plain_name(text)) for text in texts}
    words = set(column_key(name).split("_"))
    is_numbering = min(values) in (0, 1) and max(values) - min(values) < len(values)
    mostly_repeat = 2 * len(values) <= len(texts)
    if values <= {-1, 0, 1}:
        return "single"
    if words & _CLASS_WORDS and (is_numbering or mostly_repeat or len(values) <= _MAX_PLAIN_CLASSES):
        return "single"
    answers = _texts(submission.columns.get(name, [])) if submission else []
    asks_for_fractions = _are_numbers(answers) and not all(map(_WHOLE_NUMBER.fullmatch, answers))
    if words & _QUANTITY_WORDS or not (is_numbering or mostly_repeat):
        return "number"
    # A sample answer has fractions for a few classes too, where it asks for their probabilities.
    if asks_for_fractions and len(values) > _MAX_PLAIN_CLASSES:
        return "number"
    if len(values) <= _MAX_PLAIN_CLASSES or (is_numbering and (name.startswith("column ") or "target" in words)):
        return "single"
    if not is_numbering:
        return "number"
    raise UsageError(
        f"{table.path}: {name} has every whole number from {min(values)} to {max(values)}, which may be classes or a "
        "quantity; say which with --set data.label_kind=single or data.label_kind=number"
    )


def list_separator(texts: Sequence[str]) -> str | None:
    """Return what would separate the labels, if these cells were lists."""
    return next((separator for separator in "|;, " if any(separator in text for text in texts)), None)


def split_list(text: str, separator: str | None) -> list[str]:
    """Return the labels in one cell, which may be written as Python or JSON writes a list."""
    if text.startswith("[") and text.endswith("]"):
        quoted = re.findall(r"'([^']*)'|\"([^\"]*)\"", text)
        return [single or double for single, double in quoted] or split_list(text[1:-1], list_separator([text]))
    parts = text.split(separator) if separator else [text]
    return [part.strip() for part in parts if part.strip()]


def _are_lists(texts: list[str], separator: str, is_plural: bool) -> bool:
    """Whether the parts of the cells combine freely, as labels do and the words of a name such as `sea lion` do not."""
    orders = {tuple(split_list(text.casefold(), separator)) for text in texts}
    sets = {frozenset(order) for order in orders}
    parts = frozenset().union(*sets)
    if all(len(labels) < 2 for labels in sets):
        return False
    if separator in "|;" or all(part.isdigit() for part in parts):
        return True
    if parts & _NEGATIONS:
        return False
    alone = frozenset().union(*(labels for labels in sets if len(labels) == 1))
    combined = frozenset().union(*(labels for labels in sets if len(labels) > 1))
    if 2 * len(combined & alone) > len(combined) or 1.1 * len(sets) < len(orders):
        return True
    if len(sets) > len(parts) and len({len(labels) for labels in sets}) > 1:
        return True
    if not is_plural:
        return False
    compared = sorted(sets, key=sorted)[:_COMPARED_CELLS]
    nested = set()
    for smaller, larger in itertools.permutations(compared, 2):
        if smaller < larger:
            nested |= {smaller, larger}
    return len(sets) >= len(parts) or 3 * len(nested) > len(compared)


def _texts(cells: Sequence[Cell]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str) and not is_missing(cell)]


def _are_flags(cells: Sequence[Cell]) -> bool:
    return all(flag_of(cell) is not None for cell in cells)


def _is_number(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def _are_numbers(texts: Sequence[str]) -> bool:
    return all(map(_is_number, set(texts)))


def _are_mostly_numbers(texts: Sequence[str]) -> bool:
    """A slip among many numbers is reported later, and does not turn them all into classes."""
    different = set(texts)
    numbers = [text for text in different if _is_number(text)]
    words = len(different) - len(numbers)
    # A few whole numbers beside a word, as the digits beside `blank`, are classes.
    are_quantities = len(numbers) > _MAX_PLAIN_CLASSES or not all(map(_WHOLE_NUMBER.fullmatch, numbers))
    return words == 0 or (are_quantities and words <= max(1, len(numbers) // 10) < len(numbers))
