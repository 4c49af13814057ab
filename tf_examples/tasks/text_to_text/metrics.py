"""Scores generated texts against their references."""

from __future__ import annotations

from collections.abc import Sequence

from tf_examples.errors import import_extra
from tf_examples.tasks.shared.text.answer_scores import answer_scores


def text_metrics(metric: str, generated: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Return SQuAD's `f1` and `exact_match` if `metric` is `f1`, or else `bleu` against each first reference."""
    if metric == "f1":
        return answer_scores(generated, references)
    sacrebleu = import_extra("sacrebleu", "text")
    first_references = [accepted[0] for accepted in references]
    return {"bleu": sacrebleu.corpus_bleu(generated, [first_references]).score}
