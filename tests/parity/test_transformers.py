"""Checkpoints that transformers saved give the logits that transformers gave. make_checkpoints.py makes both."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tf_examples.models import create_model

FOLDER = Path(__file__).parent / "checkpoints"
TOLERANCE = 2e-5


def run_encoder(family, task):
    """Returns our outputs, and transformers' inputs and logits."""
    theirs = load_file(FOLDER / f"{family}-{task}.safetensors")
    model = create_model(family, weights=FOLDER / f"{family}-{task}", task=task)
    tokens = theirs["input_ids"]
    every_position = np.indices(tokens.shape)[1]
    inputs = {
        "token_ids": tokens,
        "mask": theirs["attention_mask"],
        "token_types": theirs.get("token_type_ids", np.zeros_like(tokens)),
        "places": every_position,
        "starts": every_position[:, :1],
    }
    return model({name: np.int32(inputs[name]) for name in model.input}), theirs


def assert_same_on_real_tokens(found, expected, theirs):
    is_real = theirs["attention_mask"] > 0
    np.testing.assert_allclose(np.asarray(found)[is_real], expected[is_real], atol=TOLERANCE)


@pytest.mark.parametrize(("family", "pair_logits"), [("bert", "seq_relationship_logits"), ("albert", "sop_logits")])
def test_pretraining_heads(family, pair_logits):
    ours, theirs = run_encoder(family, "pretraining")
    assert_same_on_real_tokens(ours["words"], theirs["prediction_logits"], theirs)
    np.testing.assert_allclose(ours["order"][:, 0], theirs[pair_logits], atol=TOLERANCE)


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_masked_language_head(family):
    ours, theirs = run_encoder(family, "pretraining")
    assert_same_on_real_tokens(ours["words"], theirs["logits"], theirs)


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_classification_head(family):
    ours, theirs = run_encoder(family, "classification")
    np.testing.assert_allclose(ours, theirs["logits"], atol=TOLERANCE)


def test_bert_question_answering_head():
    ours, theirs = run_encoder("bert", "question_answering")
    assert_same_on_real_tokens(ours[..., 0], theirs["start_logits"], theirs)
    assert_same_on_real_tokens(ours[..., 1], theirs["end_logits"], theirs)


def test_t5():
    theirs = load_file(FOLDER / "t5.safetensors")
    inputs = {
        "source_ids": np.int32(theirs["input_ids"]),
        "source_mask": np.int32(theirs["attention_mask"]),
        "target_ids": np.int32(theirs["decoder_input_ids"]),
    }
    ours = create_model("t5", weights=FOLDER / "t5")(inputs)
    np.testing.assert_allclose(ours, theirs["logits"], atol=TOLERANCE)
