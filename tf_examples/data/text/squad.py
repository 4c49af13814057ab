"""SQuAD 1.1 and 2.0: the files, and the official scores."""

from __future__ import annotations

import collections
import json
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...console import warn
from ...errors import UsageError, listing
from ...files import read_text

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


def read_squad(paths: Sequence[Path], skip_bad: bool = False) -> list[Question]:
    questions, problems, articles = [], [], 0
    for path in paths:
        try:
            for article in json.loads(read_text(path, MAX_BYTES))["data"]:
                articles += 1
                for context, entry in (
                    (each["context"], entry) for each in article["paragraphs"] for entry in each["qas"]
                ):
                    name = str(entry.get("id", len(questions)))
                    answers = [(answer["text"], int(answer["answer_start"])) for answer in entry.get("answers", [])]
                    if wrong := [
                        (text, start) for text, start in answers if start < 0 or not context.startswith(text, start)
                    ]:
                        text, start = wrong[0]
                        problems.append(
                            f"{path}, question {name}: {text!r} is not at {start}, where {context[start : start + len(text)]!r} is"
                        )
                        continue
                    texts = [text for text, _ in answers]
                    questions.append(
                        Question(
                            name, articles, entry["question"].strip(), context, texts, answers[0][1] if answers else -1
                        )
                    )
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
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
