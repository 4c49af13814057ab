"""Cuts each question's passage into overlapping windows, which are the rows that the model reads."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence

from tf_examples.data.text.rows import GROUP, IDENTITY, NOTE, Row, text_identity
from tf_examples.data.text.squad import Question
from tf_examples.data.text.tokenizer import Encoding, Tokenizer
from tf_examples.errors import UsageError
from tf_examples.tasks.question_answering.config import QuestionData
from tf_examples.tasks.shared.text.encoder import encoder_row

# The keys of a window besides the model's inputs. The strings name files in users' caches.
# For each token, where its characters start and end in the passage. Both are 0 for a token outside the passage.
CHARACTER_STARTS = "from"
CHARACTER_ENDS = "to"
# The positions of the answer's first and last token. Both are 0 if the window does not hold the whole answer.
ANSWER_START = "first"
ANSWER_END = "last"
# The question's number in its split.
QUESTION = "question"
# Whether the question was cut.
IS_CUT = f"{NOTE}is_cut"
# The number of tokens in the question's answer, whether or not the window holds it.
ANSWER_LENGTH = f"{NOTE}answer_length"

# A question leaves the passage at least one token in so many of the window.
_PASSAGE_PARTS = 4


def make_windows(questions: Sequence[Question], tokenizer: Tokenizer, settings: QuestionData) -> Iterator[Row]:
    """Yield the windows of each question in turn."""
    context = None
    for number, question in enumerate(questions):
        # Questions about one passage come together, so it is tokenized once.
        if question.context != context:
            context = question.context
            passage = tokenizer.encode_with_offsets([context])[0]
        for place, window in enumerate(_windows_of(question, passage, tokenizer, settings)):
            identity = text_identity(question.text, question.context, str(place))
            yield {**window, QUESTION: number, GROUP: question.article, IDENTITY: identity}


def question_limit(tokenizer: Tokenizer, settings: QuestionData) -> int:
    """Return the number of tokens that a longer question is cut to."""
    room = settings.length_limit - len(tokenizer.join([], []).token_ids)
    return settings.max_question or max(1, room - settings.length_limit // _PASSAGE_PARTS)


def _windows_of(question: Question, passage: Encoding, tokenizer: Tokenizer, settings: QuestionData) -> Iterator[Row]:
    whole_question = tokenizer.encode([question.text])[0]
    question_ids = whole_question[: question_limit(tokenizer, settings)]
    # A window is the question with its special tokens, then a part of the passage, then one end mark.
    prefix_length = len(tokenizer.join(question_ids, []).token_ids) - 1
    room = settings.length_limit - prefix_length - 1
    if room < 1:
        raise UsageError(f"data.max_length={settings.max_length} leaves no room after the question {question.id}")

    starts = [start for start, _ in passage.offsets]
    ends = [end for _, end in passage.offsets]
    answer = _answer_tokens(question, starts, ends)
    prefix_zeros = [0] * prefix_length
    stride = min(settings.stride, room)
    overflow = max(0, len(passage.ids) - room)
    for begin in range(0, overflow + stride, stride):
        end = begin + room
        answer_start = 0
        answer_end = 0
        if answer and begin <= answer[0] and answer[-1] < end:
            answer_start = prefix_length + answer[0] - begin
            answer_end = prefix_length + answer[-1] - begin
        yield {
            **encoder_row(tokenizer.join(question_ids, passage.ids[begin:end]), tokenizer.second_type),
            CHARACTER_STARTS: [*prefix_zeros, *starts[begin:end], 0],
            CHARACTER_ENDS: [*prefix_zeros, *ends[begin:end], 0],
            ANSWER_START: answer_start,
            ANSWER_END: answer_end,
            IS_CUT: len(question_ids) < len(whole_question),
            ANSWER_LENGTH: len(answer),
        }


def _answer_tokens(question: Question, starts: list[int], ends: list[int]) -> range:
    """Return the passage's tokens that overlap the first answer, apart from any white space around it."""
    answer = question.answers[0] if question.answers else ""
    if not answer:
        return range(0)
    leading_space = len(answer) - len(answer.lstrip())
    first_character = question.answer_start + leading_space
    end_character = question.answer_start + len(answer.rstrip())
    return range(bisect.bisect_right(ends, first_character), bisect.bisect_left(starts, end_character))
