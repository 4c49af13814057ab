"""Checks the texts that a caller passes to `Predictor.predict`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_examples.data.text.squad import Question
from tf_examples.errors import UsageError


def bad_input(position: int, value: Any, expected: str) -> UsageError:
    """Return the error for an item of the list that is not what the task takes."""
    return UsageError(f"input {position} should be {expected}, not {type(value).__name__}: {str(value)[:60]}")


def is_text_pair(value: Any) -> bool:
    """Return whether `value` is a tuple or a list of two strings."""
    return isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(text, str) for text in value)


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
