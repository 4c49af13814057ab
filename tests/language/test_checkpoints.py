"""Other people's checkpoints, against transformers on PyTorch and against published scores."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file
from support import downloaded, sample

import tf_examples
from tf_examples.data.text.google_bert import converted_bundle
from tf_examples.data.text.squad import read_squad
from tf_examples.data.text.tokenizer import load_tokenizer
from tf_examples.models import create_model
from tf_examples.models.language import names
from tf_examples.models.weights import WeightsError
from tf_examples.tasks.shared.text.answer_scores import answer_scores

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

TEXTS = ["A short one.", "Naïve café owners rarely agree, but this sentence is a good deal longer!"]
ARTICLE = (
    "The town's only bridge reopened on Monday, eight months after a flood had carried away its middle span. "
    "Engineers said that the new deck stands a metre higher than the old one, and that it cost less than planned. "
    "Shopkeepers on the east bank, who had lost half of their trade, handed out cake to the first drivers. "
    "The council will vote next week on whether to keep the ferry that ran in the meantime."
)
MASK = np.int32([[1] * 4 + [0] * 5, [1] * 9])
BATCH = {"token_ids": np.arange(5, 23, dtype=np.int32).reshape(2, 9) * MASK, "mask": MASK, "token_types": 0 * MASK}
SMALL = {
    "vocab_size": 40,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
}
# From transformers' parameter names to those of Google's checkpoints.
GOOGLE_RENAMES = [
    (r"layer\.(\d)", r"layer_\1"),
    ("LayerNorm.weight", "LayerNorm.gamma"),
    ("LayerNorm.bias", "LayerNorm.beta"),
    ("_embeddings.weight", "_embeddings"),
    ("ship.weight", "ship.output_weights"),
    (r"(ship|predictions)\.bias", r"\1.output_bias"),
    ("weight$", "kernel"),
    (r"\.", "/"),
]


@pytest.fixture
def transformers():
    pytest.importorskip("torch", reason="install the peers extra").set_grad_enabled(False)
    return pytest.importorskip("transformers", reason="install the peers extra")


def run_theirs(model, batch=BATCH):
    import torch

    return model.eval()(torch.tensor(batch["token_ids"]).long(), torch.tensor(batch["mask"]))


def run_ours(model, batch=BATCH):
    every_position = np.tile(np.arange(batch["mask"].shape[1], dtype=np.int32), (2, 1))
    inputs = {**batch, names.MASKED_POSITIONS: every_position, names.SEQUENCE_STARTS: every_position[:, :1]}
    return model({name: inputs[name] for name in model.input})


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("bert", "google-bert/bert-base-uncased"),
        ("distilbert", "distilbert/distilbert-base-uncased"),
        ("albert", "albert/albert-base-v2"),
        ("roberta", "FacebookAI/roberta-base"),
    ],
)
def test_hub_encoders_give_transformers_tokens_and_logits(family, name, transformers):
    folder = downloaded(name)
    our_tokenizer = load_tokenizer(folder)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert our_tokenizer.join(*our_tokenizer.encode(TEXTS)).token_ids == their_tokenizer(*TEXTS)["input_ids"]

    encoded = their_tokenizer(TEXTS, padding=True, return_tensors="np")
    token_ids = encoded["input_ids"]
    batch = {"token_ids": token_ids, "mask": encoded["attention_mask"], "token_types": np.zeros_like(token_ids)}
    found = run_ours(create_model(family, weights=folder, task="pretraining"), batch)[names.MLM_LOGITS].numpy()
    oracle = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    if family == "albert":
        # The file holds the trained word bias and a copy of zeros. transformers then uses the zeros.
        oracle.predictions.decoder.bias = oracle.predictions.bias
    expected = run_theirs(oracle, batch).logits.numpy()
    is_token = batch["mask"] > 0
    np.testing.assert_allclose(found[is_token], expected[is_token], atol=1e-3)


@pytest.mark.parametrize("family", ["bert", "albert", "electra", "roberta"])
def test_fine_tuned_heads_load_too(family, transformers):
    config = transformers.AutoConfig.for_model(family, **SMALL, intermediate_size=24, num_labels=2)

    classifier = transformers.AutoModelForSequenceClassification.from_config(config)
    classifier.save_pretrained("classifier")
    found = run_ours(create_model(family, weights="classifier", task="classification"))
    np.testing.assert_allclose(found, run_theirs(classifier).logits, atol=1e-4)

    reader = transformers.AutoModelForQuestionAnswering.from_config(config)
    reader.save_pretrained("reader")
    end_logits = run_ours(create_model(family, weights="reader", task="question_answering")).numpy()[..., 1]
    np.testing.assert_allclose(end_logits[MASK > 0], run_theirs(reader).end_logits.numpy()[MASK > 0], atol=1e-4)


def test_a_missing_tensor_or_another_family_is_named(transformers):
    transformers.BertModel(transformers.BertConfig(**SMALL)).save_pretrained("bert")
    with pytest.raises(WeightsError, match="holds bert, not albert"):
        create_model("albert", weights="bert")
    tensors = load_file("bert/model.safetensors")
    del tensors["encoder.layer.1.output.dense.bias"]
    save_file(tensors, "bert/model.safetensors")
    with pytest.raises(WeightsError, match=r"layer\.1\.output\.dense\.bias"):
        create_model("bert", weights="bert")


def write_google_bundle(model, folder):
    tensors = {"global_step": np.int64(3)}
    for name, parameter in model.named_parameters():
        is_kernel = parameter.ndim == 2 and not re.search("embeddings|seq_relationship", name)
        value = parameter.numpy().T if is_kernel else parameter.numpy()
        for pattern, replacement in GOOGLE_RENAMES:
            name = re.sub(pattern, replacement, name)
        tensors[name] = value
        tensors[f"{name}/adam_m"] = value
    folder.mkdir()
    tf.raw_ops.SaveV2(
        prefix=str(folder / "bert_model.ckpt"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.constant(value) for value in tensors.values()],
    )
    (folder / "bert_config.json").write_text(json.dumps({**model.config.to_dict(), "hidden_act": "gelu"}))
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")


def test_googles_bundle_loads(transformers, tmp_path):
    model = transformers.BertForPreTraining(transformers.BertConfig(**SMALL, hidden_act="gelu_new"))
    write_google_bundle(model, Path("bundle"))
    found = run_ours(create_model("bert", weights=converted_bundle("bundle", tmp_path), task="pretraining"))
    expected = run_theirs(model)
    np.testing.assert_allclose(found[names.MLM_LOGITS][1], expected.prediction_logits[1], atol=1e-4)
    np.testing.assert_allclose(found[names.SENTENCE_PAIR_LOGITS][:, 0], expected.seq_relationship_logits, atol=1e-4)


def assert_within_scale(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize(
    ("name", "texts", "changes"),
    [
        ("google-t5/t5-small", [f"translate English to German: {text}" for text in TEXTS], {"max_new_tokens": 54}),
        ("google/flan-t5-small", [f"Translate to German: {TEXTS[1]}", "Why is the sky blue?"], {"max_new_tokens": 30}),
        # With its own settings, which are four beams and every rule.
        ("facebook/bart-large-cnn", [ARTICLE], {}),
    ],
    ids=["t5", "flan-t5", "bart"],
)
def test_encoder_decoders_give_transformers_logits_and_tokens(name, texts, changes, transformers):
    folder = downloaded(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    generated = model.generate(**encoded, **changes)
    logits = model(**encoded, decoder_input_ids=generated).logits
    del model

    predictor = tf_examples.load(folder, set=changes)
    inputs = {"source_ids": encoded["input_ids"], "source_mask": encoded["attention_mask"], "target_ids": generated}
    assert_within_scale(predictor.model({key: value.numpy() for key, value in inputs.items()}), logits)
    expected = tokenizer.batch_decode(generated, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert [result["text"] for result in predictor.predict(texts)] == [text.strip() for text in expected]


def test_bart_for_entailment_gives_transformers_logits(transformers):
    folder = downloaded("facebook/bart-large-mnli")
    pairs = [(TEXTS[1], "The owners all agree."), ("A dog runs.", "An animal moves.")]
    encoded = transformers.AutoTokenizer.from_pretrained(folder)(pairs, padding=True, return_tensors="pt")
    logits = transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**encoded).logits

    predictor = tf_examples.load(folder)
    inputs = {"token_ids": encoded["input_ids"].numpy(), "mask": encoded["attention_mask"].numpy()}
    assert_within_scale(predictor.model(inputs), logits)
    results = predictor.predict(pairs)
    assert [result["label"] for result in results] == ["contradiction", "entailment"]
    assert_within_scale([result["probability"] for result in results], logits.softmax(1).amax(1))


def test_the_fine_tuned_distilbert_gets_794_of_872():
    data = sample("glue/SST-2")
    weights = downloaded("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    result = tf_examples.evaluate("distilbert", task="classification", weights=weights, data=data)
    assert (round(result["metrics"]["accuracy"] * 872), result["examples"]) == (794, 872)


def their_answer(model, tokenizer, question):
    encoded = tokenizer(question.text, question.context, truncation="only_second", return_tensors="pt")
    outputs = model(encoded["input_ids"])
    start_logits = outputs.start_logits[0].tolist()
    end_logits = outputs.end_logits[0].tolist()
    passage = [position for position, part in enumerate(encoded.sequence_ids()) if part == 1]
    spans = []
    for first in passage:
        spans += [(start_logits[first] + end_logits[last], first, last) for last in passage if 0 <= last - first < 30]
    _, first, last = max(spans)
    return question.context[encoded.token_to_chars(first).start : encoded.token_to_chars(last).end]


def test_squad_f1_is_that_of_transformers(transformers):
    articles = []
    for article in json.loads(sample("squad/dev-v1.1.json").read_text())["data"][:40]:
        paragraph = article["paragraphs"][0]
        articles.append({"paragraphs": [{**paragraph, "qas": paragraph["qas"][:2]}]})
    Path("dev.json").write_text(json.dumps({"data": articles}))
    questions = read_squad([Path("dev.json")])

    folder = downloaded("distilbert/distilbert-base-cased-distilled-squad")
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    answers = [their_answer(model, tokenizer, question) for question in questions]
    expected = answer_scores(answers, [question.answers for question in questions])
    result = tf_examples.evaluate("distilbert", task="question_answering", weights=folder, data="dev.json")
    assert result["metrics"]["f1"] == pytest.approx(expected["f1"], abs=0.5)
    assert expected["f1"] > 75
