"""The files of SQuAD 1.1 and 2.0, as published or with a row for each question, as Hugging Face has them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.console import warn
from tf_examples.data import hugging_face
from tf_examples.data.lines import plain_suffix
from tf_examples.data.text.rows import Skipped
from tf_examples.data.text.table_readers import json_objects
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_text

MAX_BYTES = 1 << 30
MISPLACED = "questions whose answer is not at its offset"

# A question's article number, its passage, and its object as SQuAD has it.
_Entry = tuple[int, str, dict[str, Any]]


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
    return path.suffix.lower() == ".json" or _has_rows(path)


def read_squad(paths: Sequence[Path], skip_bad: bool = False, skipped: Skipped | None = None) -> list[Question]:
    """Read the questions of some files.

    Args:
        paths: The files.
        skip_bad: Whether a question whose answer is not at its offset is left out. Otherwise it is an error.
        skipped: Counts those questions.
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
    if skipped is not None:
        skipped[MISPLACED] += len(problems)
    return questions


def _read_file(path: Path, questions: list[Question], problems: list[str]) -> None:
    """Add each of the file's questions to `questions`, or what is wrong with it to `problems`."""
    earlier_articles = max((question.article for question in questions), default=0)
    for article, context, entry in _entries(path):
        question_id = str(entry.get("id", len(questions)))
        answers = _answers_of(entry)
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


def _has_rows(path: Path) -> bool:
    return plain_suffix(path) in (".jsonl", ".ndjson") or hugging_face.is_shard(path)


def _entries(path: Path) -> Iterator[_Entry]:
    if hugging_face.is_shard(path):
        return _row_entries(hugging_face.read_rows(path))
    if _has_rows(path):
        return _row_entries(fields for _, fields in json_objects(path))
    text = read_text(path, MAX_BYTES).strip()
    content, end = json.JSONDecoder().raw_decode(text)
    if end < len(text) or "question" in content:
        # Hugging Face's `to_json` writes JSON Lines under any name.
        return _row_entries(fields for _, fields in json_objects(path))
    items = content if isinstance(content, list) else content["data"]
    return _row_entries(items) if items and "question" in items[0] else _article_entries(items)


def _article_entries(articles: Iterable[dict[str, Any]]) -> Iterator[_Entry]:
    for number, article in enumerate(articles, 1):
        for paragraph in article["paragraphs"]:
            for entry in paragraph["qas"]:
                yield number, paragraph["context"], entry


def _row_entries(rows: Iterable[dict[str, Any]]) -> Iterator[_Entry]:
    """Rows with one title are an article, or else those with one passage. They need not be neighbours."""
    numbers: dict[str, int] = {}
    for row in rows:
        yield numbers.setdefault(row.get("title") or row["context"], len(numbers) + 1), row["context"], row


def _answers_of(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Hugging Face has one object with a list of texts and a list of offsets."""
    answers = entry.get("answers") or []
    if not isinstance(answers, Mapping):
        return answers
    pairs = zip(answers["text"], answers["answer_start"], strict=True)
    return [{"text": text, "answer_start": start} for text, start in pairs]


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
