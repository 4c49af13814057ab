"""BART and T5 give the outputs and the tokens that transformers gave. make_encoder_decoders.py makes the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from safetensors.numpy import load_file, save_file

import tf_examples
from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.jobs import run_export
from tf_examples.models import create_model, load_report
from tf_examples.models.weights import WeightsError
from tf_examples.tasks.text_to_text.checkpoint_settings import with_generation_config

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent / "checkpoints"
TOLERANCE = 2e-5
WRITER = "bart-text_to_text"
SEARCHES = json.loads((FOLDER / f"{WRITER}.json").read_text())
END_ID = 2


def changed_copy(name, config=None, generation=None, tensors=None):
    """A copy of a stored checkpoint, with a tokenizer whose words are their own ids."""
    folder = shutil.copytree(FOLDER / name, Path("checkpoint"), dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | (config or {})))
    if generation is not None:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    save_file(load_file(folder / "model.safetensors") | (tensors or {}), folder / "model.safetensors")
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>"]
    words = [*special_tokens, *map(str, range(4, 24))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(words, range(24), strict=True)), "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    # Like bart-large-cnn's, this mask is beyond the model's vocabulary.
    tokenizer.add_special_tokens([*special_tokens, "<mask>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def assert_same_logits(model, name):
    theirs = load_file(FOLDER / f"{name}.safetensors")
    keys = {"source_ids": "input_ids", "source_mask": "attention_mask", "target_ids": "decoder_input_ids"}
    ours = model({our_key: np.int32(theirs[key]) for our_key, key in keys.items()})
    np.testing.assert_allclose(ours, theirs["logits"], atol=TOLERANCE)


def run_on_one_text(model, name):
    theirs = load_file(FOLDER / f"{name}.safetensors")
    return model({"token_ids": np.int32(theirs["input_ids"]), "mask": np.int32(theirs["attention_mask"])}), theirs


@pytest.mark.parametrize(("family", "name"), [("bart", WRITER), ("t5", "t5-gated")])
def test_logits_with_every_setting_changed(family, name):
    assert_same_logits(create_model(family, weights=FOLDER / name), name)


def test_t5_1_1_as_older_releases_described_it():
    newer_keys = dict.fromkeys(("scale_decoder_outputs", "dense_act_fn", "is_gated_act"))
    weights = changed_copy("t5-gated", {**newer_keys, "tie_word_embeddings": False})
    assert_same_logits(create_model("t5", weights=weights), "t5-gated")


@pytest.mark.parametrize(("family", "name"), [("bart", "bart-classification"), ("t5", "t5-gated")])
def test_features(family, name):
    ours, theirs = run_on_one_text(create_model(family, weights=FOLDER / name, task="features"), name)
    is_real = theirs["attention_mask"] > 0
    np.testing.assert_allclose(np.asarray(ours)[is_real], theirs["features"][is_real], atol=TOLERANCE)


def test_barts_classifier_loads_for_its_own_task_and_classes_only():
    weights = FOLDER / "bart-classification"
    model = create_model("bart", weights=weights, task="classification", num_classes=3)
    ours, theirs = run_on_one_text(model, "bart-classification")
    np.testing.assert_allclose(ours, theirs["logits"], atol=TOLERANCE)
    assert load_report(model).new_layers == ()
    assert load_report(create_model("bart", weights=weights, task="classification")).new_layers == ("logits",)
    writer = load_report(create_model("bart", weights=weights))
    assert writer.new_layers and "classification_head.dense.weight" in writer.left_over


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        (WRITER, {"normalize_before": True}, "normalize_before=true"),
        (WRITER, {"encoder_layerdrop": 0.1}, "encoder_layerdrop=0.1"),
        (WRITER, {"tie_word_embeddings": False}, "tie_word_embeddings=false"),
        (WRITER, {"architectures": ["BartForQuestionAnswering"]}, "BartForQuestionAnswering"),
        (WRITER, {"model_type": "mbart"}, "holds mbart, not bart"),
        ("t5-gated", {"feed_forward_proj": "gated-mish"}, "feed_forward_proj"),
        ("t5-gated", {"architectures": ["T5EncoderModel"]}, "T5EncoderModel"),
        ("t5-gated", {"num_experts": 8}, "num_experts"),
        ("t5", {"tie_word_embeddings": False}, "lacks the tensor lm_head"),
    ],
)
def test_other_settings_are_refused_by_name(name, config, message):
    with pytest.raises(WeightsError, match=message):
        create_model(name.split("-")[0], weights=changed_copy(name, config))


def test_a_preset_of_another_size_and_embeddings_that_are_not_shared_are_refused():
    with pytest.raises(WeightsError, match="has width=8"):
        create_model("bart_large", weights=FOLDER / WRITER)
    weights = changed_copy(WRITER, tensors={"lm_head.weight": np.ones((24, 8), np.float32)})
    with pytest.raises(WeightsError, match=r"lm_head differs from model\.shared"):
        create_model("bart", weights=weights)


def test_each_generation_config_gives_transformers_tokens():
    theirs = load_file(FOLDER / f"{WRITER}.safetensors")
    source = tf.constant(np.int32(theirs["input_ids"])), tf.constant(np.int32(theirs["attention_mask"]))
    for name, search in SEARCHES.items():
        weights = changed_copy(WRITER, generation=search["settings"])
        predictor = tf_examples.load(weights, recipe="finetune")
        rows = predictor.serving().function(*source)["ids"].numpy().tolist()
        assert [row[: row.index(END_ID) + 1] if END_ID in row else row for row in rows] == search["ids"], name


@pytest.mark.exhaustive
def test_predict_traces_the_search_and_says_which_texts_met_their_limit():
    weights = changed_copy(WRITER, generation=SEARCHES["as_for_news"]["settings"])
    (result,) = tf_examples.load(weights).predict(["4 5 6"])
    assert result["unfinished"] and len(result["text"].split()) <= 11
    (result,) = tf_examples.load(changed_copy(WRITER, generation=SEARCHES["beams"]["settings"])).predict(["4 5 6"])
    assert result["text"] and not result["unfinished"]


@pytest.mark.exhaustive
def test_a_search_with_every_rule_is_exported():
    weights = changed_copy(WRITER, generation={**SEARCHES["as_for_news"]["settings"], "repetition_penalty": 1.2})
    # `export` keeps nothing whose tokens are not the model's.
    written = run_export(Options(model="bart", weights=weights), ["onnx"], "exported")
    assert Path(written["onnx"]["path"]).is_file()


def test_generation_settings_give_way_to_the_users_or_are_refused():
    def completed(weights, *changes):
        return with_generation_config(resolve(Options(model="bart", weights=weights, set=changes)))

    older = changed_copy(WRITER, {"num_beams": 3, "min_length": 5.0, "force_bos_token_to_be_generated": True}, {})
    recipe = completed(older, "beams=2")
    assert (recipe.beams, recipe.min_new_tokens, recipe.first_token_id) == (2, 4, 0)
    for key, value in {"do_sample": True, "bad_words_ids": [[7]], "decoder_start_token_id": 9, "min_z": 1}.items():
        weights = changed_copy(WRITER, generation={key: value})
        with pytest.raises(UsageError, match=f"generates with {key}=.*use_generation_config=false"):
            completed(weights)
    assert completed(weights, "use_generation_config=false").beams == 5
    with pytest.raises(UsageError, match="max_length should be a number"):
        completed(changed_copy(WRITER, generation={"max_length": "12"}))
    with pytest.raises(UsageError, match="has a bad beams"):
        completed(changed_copy(WRITER, generation={"num_beams": 0}))
    with pytest.raises(UsageError, match=r"eos_token_id=\[2, 7\]"):
        tf_examples.load(changed_copy(WRITER, generation={"eos_token_id": [2, 7]}))
