"""Checks the texts that a caller passes to `Predictor.predict`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tf_examples.data.text.labelled import find_text_columns
from tf_examples.data.text.squad import Question
from tf_examples.data.text.table_readers import cells_of
from tf_examples.data.text.tables import text_in
from tf_examples.errors import UsageError, suggest


def bad_input(position: int, value: Any, expected: str) -> UsageError:
    """Return the error for an item of the list that is not what the task takes."""
    return UsageError(f"input {position} should be {expected}, not {type(value).__name__}: {str(value)[:60]}")


def is_text_pair(value: Any) -> bool:
    """Return whether `value` is a tuple or a list of two strings."""
    return isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(text, str) for text in value)


def as_texts(
    value: Any, position: int, columns: Sequence[str], label_column: str | None = None, guess: str | None = None
) -> list[str]:
    """Read a text, a pair of texts, or a dictionary with the columns of a table's row.

    Args:
        value: The item.
        position: Its place in the caller's list, for messages.
        columns: The columns with the text, if the user has named them.
        label_column: A column that is not text.
        guess: The column to read if none is named and the row has it. Otherwise the usual ones are looked for.
    """
    if isinstance(value, str):
        return [value.strip()]
    if is_text_pair(value):
        return [text.strip() for text in value]
    if not isinstance(value, Mapping):
        raise bad_input(position, value, "a text, a pair of texts or a dictionary of columns")
    cells = cells_of(value)
    if not columns and guess and guess in cells:
        columns = [guess]
    keys = find_text_columns({key: [cell] for key, cell in cells.items()}, columns, label_column)
    missing = [key for key in keys if key not in cells]
    if missing:
        raise UsageError(f"input {position} has no {missing[0]}; {suggest(missing[0], cells)}")
    return [text_in(cells, key, f"input {position}") for key in keys]


def as_question(value: Any, position: int) -> Question | None:
    """Read `(question, context)`, or a dictionary with those keys and perhaps an `id`. Anything else gives None."""
    question_id = position
    if isinstance(value, Mapping):
        question_id = value.get("id", position)
        value = (value.get("question"), value.get("context"))
    if not is_text_pair(value):
        return None
    text, context = value
    return Question(id=str(question_id), article=0, text=text.strip(), context=context, answers=[], answer_start=-1)
