"""SQuAD 1.1 and 2.0: the files, and the official scores."""

from __future__ import annotations

import collections
import json
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.console import warn
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_text

MAX_BYTES = 1 << 30


class Question(NamedTuple):
    name: str
    article: int
    text: str
    context: str
    # Empty where there is no answer.
    answers: list[str]
    start: int


def is_squad_file(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _entries(path: Path) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each question's entry, with its article's number and its passage."""
    for number, article in enumerate(json.loads(read_text(path, MAX_BYTES))["data"], 1):
        yield from ((number, each["context"], entry) for each in article["paragraphs"] for entry in each["qas"])


def read_squad(paths: Sequence[Path], skip_bad: bool = False) -> list[Question]:
    questions: list[Question] = []
    problems = []
    for path in paths:
        articles_before = questions[-1].article if questions else 0
        try:
            for article, context, entry in _entries(path):
                name, answers = str(entry.get("id", len(questions))), entry.get("answers", [])
                texts, starts = [each["text"] for each in answers], [int(each["answer_start"]) for each in answers]
                for text, start in zip(texts, starts, strict=True):
                    if start < 0 or (there := context[start : start + len(text)]) != text:
                        found = f", where {there!r} is" if start >= 0 else ""
                        problems.append(f"{path}, question {name}: {text!r} is not at {start}{found}")
                        break
                else:
                    asked, start = entry["question"].strip(), starts[0] if starts else -1
                    questions.append(Question(name, articles_before + article, asked, context, texts, start))
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise UsageError(f"{path} is not in SQuAD's format: {type(error).__name__}: {error}") from error
    if problems and not skip_bad:
        raise UsageError(f"{len(problems)} answer(s) do not match their offset; see data.skip_bad:{listing(problems)}")
    if problems:
        warn(f"skipped {len(problems)} question(s):{listing(problems)}")
    return questions


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", string.punctuation))).split()


def answer_scores(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Out of 100. Each prediction is held against its best reference."""
    exact = overlap = 0.0
    for prediction, answers in zip(predictions, references, strict=True):
        found, golds = _words(prediction), [words for words in map(_words, answers) if words] or [[]]
        shared = [(collections.Counter(found) & collections.Counter(gold)).total() for gold in golds]
        exact += found in golds
        overlap += max(
            2 * n / (len(found) + len(gold)) if found or gold else 1 for n, gold in zip(shared, golds, strict=True)
        )
    return {"f1": 100 * overlap / len(predictions), "exact_match": 100 * exact / len(predictions)}
