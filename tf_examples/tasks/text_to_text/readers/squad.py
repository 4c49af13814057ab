"""SQuAD's questions as pairs: the source holds a question and its passage, and the target is the answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data.readers import Reader
from tf_examples.data.text.squad import Question, read_squad
from tf_examples.tasks.text_to_text.readers.pairs import Pair, PairOptions


def question_prompt(question: Question) -> str:
    """Return the source text that asks `question`."""
    return f"answer_me: {question.text} context: {question.context}"


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_question_pairs(paths: Sequence[Path], options: PairOptions) -> Iterator[Pair]:
    """Yield a pair for each question."""
    for question in read_squad(paths, options.settings.skip_bad, options.skipped):
        yield Pair(question_prompt(question), question.answers or [""], group=question.article)


READER = Reader(recognizes=_is_json, read=read_question_pairs)
