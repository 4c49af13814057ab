"""Summaries and their scores, and BART from one task to the next."""

from pathlib import Path

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

import tf_examples
from tf_examples import UsageError
from tf_examples.models import create_model, load_report
from tf_examples.tasks.text_to_text.metrics import ROUGE_NAMES, text_metrics

pytestmark = pytest.mark.slow


def test_rouge_is_the_librarys_on_english():
    generated = "Dogs were running, twice! The U.S. cat's 2 hats."
    reference = "The cat has 2 hats. A dog runs_twice"
    expected = RougeScorer(ROUGE_NAMES[:3], use_stemmer=True).score(reference, generated)
    found = text_metrics("rouge", [generated, ""], [["nothing alike", reference], ["words"]])
    for name, score in expected.items():
        assert found[name] == pytest.approx(100 * score.fmeasure / 2)
    # The sentences are in the other order, which only rougeLsum forgives.
    assert found["rougeLsum"] > found["rougeL"]


@pytest.mark.parametrize(
    ("generated", "reference"), [("кот спит", "Кот ест"), ("猫睡", "猫吃"), ("für müde", "für mäde")]
)
def test_rouge_reads_every_script(generated, reference):
    assert text_metrics("rouge", [generated], [[reference]])["rouge1"] == 50


def test_bart_learns_to_summarize_and_then_starts_a_classifier():
    words = np.random.default_rng(0).permuted(np.tile(["one", "two", "six", "ten", "red", "cat"], (300, 1)), axis=1)
    Path("train.source").write_text("\n".join(" ".join(row[:5]) for row in words))
    Path("train.target").write_text("\n".join(" ".join(row[:2]) for row in words))
    flags = {"recipe": "tiny", "steps": 180, "batch_size": 32, "learning_rate": 0.004, "set": {"model.width": 32}}
    result = tf_examples.train("bart", data="train.source", model_dir="run", **flags)
    assert result["metrics"]["rouge2"] > 90
    assert tf_examples.load("run").predict(["red two one six cat"])[0]["text"] == "red two"
    with pytest.raises(UsageError, match="max_length=129, but the model has 128 positions"):
        tf_examples.load("run", set={"data.max_length": 129})

    classifier = create_model("bart", weights="run", task="classification")
    assert load_report(classifier).new_layers == ("head_pooler", "logits")
    words_of = [model.get_layer("encoder_decoder").words.get_weights() for model in (classifier, result.model)]
    np.testing.assert_array_equal(*words_of)
