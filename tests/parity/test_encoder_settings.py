"""Each setting of an encoder's checkpoint gives the oracle's outputs, or is refused by name."""

import json

import keras
import numpy as np
import pytest
from parity.encoder_cases import (
    EXPECTED,
    FOLDER,
    INPUTS,
    MASK,
    POOLINGS,
    SETTINGS,
    changed_checkpoint,
    sentence_checkpoint,
)
from safetensors.numpy import load_file

from tf_examples.models import Albert, Bert, DistilBert, Roberta, create_model, load_report
from tf_examples.models.convert.encoder_families import MAPPINGS
from tf_examples.models.convert.encoders import stored_names
from tf_examples.models.convert.identify import identify_checkpoint
from tf_examples.models.weights import WeightsError

TOLERANCE = 2e-5


@pytest.mark.slow
@pytest.mark.parametrize("case", SETTINGS)
def test_a_setting_gives_transformers_logits(case, tmp_path):
    folder = changed_checkpoint(*SETTINGS[case], tmp_path / "checkpoint")
    expected = load_file(EXPECTED)[case]
    family, task = identify_checkpoint(folder)
    model = create_model(family, weights=folder, task=task, num_classes=expected.shape[-1])
    is_real = MASK > 0 if expected.ndim == 3 else slice(None)
    np.testing.assert_allclose(model(INPUTS).numpy()[is_real], expected[is_real], atol=TOLERANCE)
    # Read backwards, the mapping names every module of the file.
    stored_modules = {name.rpartition(".")[0] for name in load_file(folder / "model.safetensors")}
    assert {name for _, name in stored_names(model, MAPPINGS[family], task)} == stored_modules


@pytest.mark.slow
@pytest.mark.parametrize("case", POOLINGS)
def test_pooling_gives_sentence_transformers_embeddings(case, tmp_path):
    model = Bert(sentence_checkpoint(*POOLINGS[case], tmp_path / "checkpoint"), pooling="auto")
    np.testing.assert_allclose(model(INPUTS), load_file(EXPECTED)[case], atol=TOLERANCE)


@pytest.mark.parametrize(
    ("constructor", "name", "key", "value"),
    [
        (Bert, "bert-classification", "is_decoder", True),
        (Bert, "bert-classification", "position_embedding_type", "relative_key"),
        (Bert, "bert-classification", "hidden_act", "mish"),
        (Bert, "bert-classification", "tie_word_embeddings", False),
        (Bert, "bert-classification", "auto_map", {"AutoModel": "code.Model"}),
        (Bert, "bert-classification", "architectures", ["BertForMultipleChoice"]),
        (Albert, "albert-pretraining", "num_hidden_groups", 2),
        (Roberta, "roberta-pretraining", "pad_token_id", 0),
    ],
)
def test_an_unsupported_setting_is_refused(constructor, name, key, value, tmp_path):
    with pytest.raises(WeightsError, match=key):
        constructor(changed_checkpoint(name, {key: value}, tmp_path / "checkpoint"))


def test_robertas_masked_language_head_is_refused_where_its_activation_would_be_wrong(tmp_path):
    folder = changed_checkpoint("roberta-pretraining", {"hidden_act": "relu"}, tmp_path / "checkpoint")
    with pytest.raises(WeightsError, match="hidden_act=relu"):
        Roberta(folder, task="pretraining")


def test_an_unsupported_step_of_sentence_transformers_is_refused(tmp_path):
    folder = sentence_checkpoint({"pooling_mode_median_tokens": True}, True, tmp_path / "checkpoint")
    with pytest.raises(WeightsError, match="pooling_mode_median_tokens"):
        Bert(folder, pooling="auto")
    modules = json.loads((folder / "modules.json").read_text())
    modules[2]["type"] = "sentence_transformers.models.Dense"
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(WeightsError, match=r"models\.Dense"):
        Bert(folder, pooling="auto")


@pytest.mark.parametrize(("name", "options"), [("bert", {"depth": 12}), ("bert_base", {}), ("bert_large", {})])
def test_a_size_that_disagrees_is_refused(name, options):
    with pytest.raises(WeightsError, match="depth=2"):
        create_model(name, weights=FOLDER / "bert-classification", **options)


@pytest.mark.slow
def test_a_head_loads_only_for_its_own_task():
    report = load_report(Bert(FOLDER / "bert-token_classification", task="classification", num_classes=3))
    assert "logits" in report.new_layers
    assert set(report.left_over) == {"classifier.weight", "classifier.bias"}
    assert load_report(Bert(FOLDER / "bert-classification", task="token_classification")).new_layers == ("head_tokens",)


@pytest.mark.slow
def test_the_heads_dropout_is_the_checkpoints_unless_the_caller_chooses_a_rate():
    def rate(**options):
        model = DistilBert(FOLDER / "distilbert-classification", task="classification", **options)
        return model.get_layer("head_dropout").rate

    assert (rate(), rate(dropout=0), rate(head_dropout=0.5)) == (0.2, 0, 0.5)


@pytest.mark.slow
def test_a_tokenizers_output_trains_and_the_model_saves():
    model = Bert(FOLDER / "bert-classification", task="classification", name="teacher")
    ours = {"token_ids": INPUTS["input_ids"], "mask": MASK, "token_types": 0 * MASK}
    np.testing.assert_array_equal(model({key: value.tolist() for key, value in INPUTS.items()}), model(ours))
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), run_eagerly=True)
    model.fit(INPUTS, np.array([0, 1]), verbose=0)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras", compile=False)
    assert loaded.name == "teacher"
    np.testing.assert_array_equal(loaded(INPUTS), model(ours))

    # The weights of a user's model around a plain functional encoder, as earlier releases built it.
    inputs = {name: keras.Input([None], dtype="int32", name=name) for name in ours}
    keras.Model(inputs, keras.Model(model.input, model.output)(inputs)).save_weights("outer.weights.h5")
    outer = keras.Model(inputs, Bert(FOLDER / "bert-classification", task="classification")(inputs))
    outer.load_weights("outer.weights.h5")
    np.testing.assert_array_equal(outer(ours), model(ours))
