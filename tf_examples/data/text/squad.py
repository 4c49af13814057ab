"""The files of SQuAD 1.1 and 2.0."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.console import warn
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_text

MAX_BYTES = 1 << 30


class Question(NamedTuple):
    """A question about a passage.

    Attributes:
        id: What the file calls it, or else its number.
        article: The number of the article that the passage is from.
        text: The question itself.
        context: The passage.
        answers: The accepted answers. Empty where the passage has none.
        answer_start: The offset of the first answer in `context`, or -1.
    """

    id: str
    article: int
    text: str
    context: str
    answers: list[str]
    answer_start: int


def is_squad_file(path: Path) -> bool:
    """Return whether a file in a data folder is to be read as SQuAD."""
    return path.suffix.lower() == ".json"


def read_squad(paths: Sequence[Path], skip_bad: bool = False) -> list[Question]:
    """Read the questions of some files.

    Args:
        paths: The files.
        skip_bad: Whether a question whose answer is not at its offset is left out. Otherwise it is an error.
    """
    questions: list[Question] = []
    problems: list[str] = []
    for path in paths:
        try:
            _read_file(path, questions, problems)
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise UsageError(f"{path} is not in SQuAD's format: {type(error).__name__}: {error}") from error
    if problems and not skip_bad:
        raise UsageError(f"{len(problems)} answer(s) do not match their offset; see data.skip_bad:{listing(problems)}")
    if problems:
        warn(f"skipped {len(problems)} question(s):{listing(problems)}")
    return questions


def _read_file(path: Path, questions: list[Question], problems: list[str]) -> None:
    """Add each of the file's questions to `questions`, or what is wrong with it to `problems`."""
    earlier_articles = questions[-1].article if questions else 0
    for article, context, entry in _entries(path):
        question_id = str(entry.get("id", len(questions)))
        answers = entry.get("answers", [])
        problem = _misplaced_answer(answers, context)
        if problem:
            problems.append(f"{path}, question {question_id}: {problem}")
            continue
        question = Question(
            id=question_id,
            article=earlier_articles + article,
            text=entry["question"].strip(),
            context=context,
            answers=[answer["text"] for answer in answers],
            answer_start=int(answers[0]["answer_start"]) if answers else -1,
        )
        questions.append(question)


def _entries(path: Path) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield each question's article number, passage and JSON object."""
    articles = json.loads(read_text(path, MAX_BYTES))["data"]
    for number, article in enumerate(articles, 1):
        for paragraph in article["paragraphs"]:
            for entry in paragraph["qas"]:
                yield number, paragraph["context"], entry


def _misplaced_answer(answers: Sequence[Mapping[str, Any]], context: str) -> str | None:
    """Describe the first answer that is not at its offset, if there is one."""
    for answer in answers:
        text = answer["text"]
        start = int(answer["answer_start"])
        if start < 0:
            return f"{text!r} is not at {start}"
        found = context[start : start + len(text)]
        if found != text:
            return f"{text!r} is not at {start}, where {found!r} is"
    return None
