"""Scores generated texts against their references."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tf_examples.errors import import_extra
from tf_examples.tasks.shared.text.answer_scores import answer_scores

# The first is the one that chooses the best checkpoint.
ROUGE_NAMES = ("rouge1", "rouge2", "rougeL", "rougeLsum")

# One character of a script that has no spaces, or else a run of letters, their marks, and digits.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}])+"
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])")


def import_scorers(metric: str) -> None:
    """Import what `metric` needs, so that a missing package stops a run at its start and not at its evaluation."""
    import_extra("sacrebleu", "text")
    if metric == "rouge":
        import_extra("rouge_score", "text")


def text_metrics(metric: str, generated: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Score texts, from 0 to 100.

    Args:
        metric: `bleu`; `rouge`, which gives BLEU as well; or `f1`, for SQuAD's `f1` and `exact_match`.
        generated: The model's texts.
        references: The accepted texts for each. BLEU takes the first of them, and the others take the best.
    """
    if metric == "f1":
        return answer_scores(generated, references)
    scores = rouge_scores(generated, references) if metric == "rouge" else {}
    sacrebleu = import_extra("sacrebleu", "text")
    first_references = [accepted[0] for accepted in references]
    return {**scores, "bleu": sacrebleu.corpus_bleu(generated, [first_references]).score}


def rouge_scores(generated: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Return the mean F-measure of each kind of ROUGE, with English words stemmed, as papers report it."""
    rouge_scorer = import_extra("rouge_score.rouge_scorer", "text")
    scorer = rouge_scorer.RougeScorer(ROUGE_NAMES, tokenizer=_WordsOfAnyScript())
    scores = []
    for text, accepted in zip(generated, references, strict=True):
        scores.append(scorer.score_multi([_sentence_lines(one) for one in accepted], _sentence_lines(text)))
    return {name: 100 * float(np.mean([score[name].fmeasure for score in scores])) for name in ROUGE_NAMES}


def _sentence_lines(text: str) -> str:
    """`rougeLsum` takes each line for a sentence."""
    return _SENTENCE_BREAK.sub("\n", text)


class _WordsOfAnyScript:
    """rouge-score's tokenizer drops every letter outside ASCII, so it is given only the words that have none."""

    def __init__(self) -> None:
        self._english = import_extra("rouge_score.tokenizers", "text").DefaultTokenizer(use_stemmer=True)
        self._word = import_extra("regex", "text").compile(_WORD)

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for word in self._word.findall(unicodedata.normalize("NFC", text).lower()):
            tokens += self._english.tokenize(word) if word.isascii() else [word]
        return tokens
