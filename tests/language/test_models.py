"""The language models by themselves: packing, search, constructors, and layers that older versions stored."""

import inspect
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_examples.models import create_model
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.language import names, t5, transformer
from tf_examples.models.layers.attention import RootMeanSquareNorm, TransformerBlock
from tf_examples.models.registry import get_constructor
from tf_examples.models.weights import WeightsError
from tf_examples.tasks.shared.text.search import Search, generate
from tf_examples.tasks.text_to_text.generation import start_decoding

SMALL = {"vocab_size": 5, "width": 8, "depth": 2, "heads": 2, "hidden": 8}


def test_packed_sequences_do_not_see_each_other():
    model = create_model("bert", **SMALL)
    token_ids = np.int32([[1, 2, 3, 4, 2]])

    def features(token_ids, mask):
        return model({"token_ids": token_ids, "mask": np.int32([mask]), "token_types": np.zeros_like(token_ids)})

    packed = features(token_ids, [1, 1, 2, 2, 2])
    alone = features(token_ids[:, 2:], [1, 1, 1])
    np.testing.assert_allclose(packed[:, 2:], alone, atol=1e-5)


@pytest.mark.parametrize("family", ["transformer", "t5", "bart"])
def test_a_wide_beam_finds_what_trying_every_sentence_finds(family):
    keras.utils.set_random_seed(1)
    model = create_model(family, **SMALL)
    layer = model.get_layer(names.ENCODER_DECODER)
    source = np.int32([[2, 3, 4, 1, 0]])
    end_id = 1
    length_penalty = 4.0

    sentences = np.int32(list(itertools.product(range(5), repeat=3)))
    inputs = {
        "source_ids": source.repeat(len(sentences), axis=0)[:, :4],
        "source_mask": np.ones((len(sentences), 4), np.int32),
        "target_ids": np.pad(sentences, [(0, 0), (1, 0)], constant_values=layer.decoder_start_id)[:, :3],
    }
    log_probabilities = tf.gather(tf.nn.log_softmax(model(inputs)), sentences, batch_dims=2)
    is_end = sentences == end_id
    up_to_the_end = np.cumsum(is_end, axis=1) - is_end == 0
    totals = np.sum(log_probabilities * up_to_the_end, axis=1)
    best = np.argmax(totals / ((5 + up_to_the_end.sum(axis=1)) / 6) ** length_penalty)
    expected = sentences[best][up_to_the_end[best]].tolist()

    search = Search(end_id=end_id, beams=len(sentences), length_penalty=length_penalty)
    found = generate(start_decoding(layer, source, np.sign(source), search.beams), search, tf.constant([3]))
    assert found[0, : len(expected)].numpy().tolist() == expected


@pytest.mark.parametrize(
    ("preset", "size"),
    [
        ("bert_large", (1024, 24, 16)),
        ("albert_large", (1024, 24, 16)),
        ("distilbert", (768, 6, 12)),
        ("transformer_big", (1024, 6, 16)),
        ("bart_large", (1024, 12, 16)),
        ("t5_small", (512, 6, 8)),
    ],
)
def test_a_presets_signature_shows_its_size(preset, size):
    parameters = inspect.signature(get_constructor(preset)).parameters
    assert tuple(parameters[name].default for name in ("width", "depth", "heads")) == size
    assert inspect.Parameter.VAR_KEYWORD not in [parameter.kind for parameter in parameters.values()]


def test_a_run_decides_the_size_but_not_a_dropout_that_is_asked_for(tmp_path):
    stored = create_model("bert", **SMALL, dropout=0.3, attention_dropout=0.2)
    stored.save(tmp_path / "model.keras")
    (tmp_path / "config.yaml").write_text(repr({"model": {"name": "bert_large", **SMALL, "dropout": 0.3}}))

    report = load_report(create_model("bert", weights=tmp_path, task="classification"))
    assert (report.arguments["width"], report.arguments["dropout"]) == (8, 0.3)
    assert report.new_layers == (names.POOLER, names.CLASSIFIER)
    assert load_report(create_model("bert", weights=tmp_path, dropout=0)).arguments["dropout"] == 0
    with pytest.raises(WeightsError, match="holds bert, not roberta"):
        create_model("roberta", weights=tmp_path)


def load_stored_layer(class_name, config):
    stored = {"class_name": class_name, "registered_name": f"tf_examples>{class_name}", "config": config}
    return keras.saving.deserialize_keras_object(stored)


@pytest.mark.parametrize(("is_t5", "family"), [(False, transformer), (True, t5)])
def test_a_stored_encoder_decoder_with_the_t5_flag_becomes_its_familys_layer(is_t5, family):
    layer = load_stored_layer("EncoderDecoder", {**SMALL, "dropout": 0.1, "inner_dropout": 0.1, "t5": is_t5})
    assert type(layer) is family.EncoderDecoder
    stored_again = keras.saving.serialize_keras_object(layer)
    assert "t5" not in stored_again["config"]
    assert type(keras.saving.deserialize_keras_object(stored_again)) is family.EncoderDecoder


@pytest.mark.parametrize("is_t5", [False, True])
def test_a_stored_block_with_the_t5_flag_gets_the_settings_that_it_meant(is_t5):
    block = load_stored_layer("TransformerBlock", {"heads": 2, "hidden": 8, "t5": is_t5})
    assert type(block) is TransformerBlock
    block.build((None, None, 8))
    assert isinstance(block.norms[0], RootMeanSquareNorm) == is_t5
    assert block.expand.use_bias != is_t5
    assert block.attentions[0].scale == (1.0 if is_t5 else 0.5)
