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
from tf_examples.config.options import Options
from tf_examples.data.text.google_bert import converted_bundle
from tf_examples.data.text.squad import answer_scores, read_squad
from tf_examples.data.text.tokenizer import load_tokenizer
from tf_examples.jobs import run_prediction
from tf_examples.models import create_model
from tf_examples.models.weights import WeightsError

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]
TEXTS = ["A short one.", "Naïve café owners rarely agree, but this sentence is a good deal longer!"]
MASK = np.int32([[1] * 4 + [0] * 5, [1] * 9])
BATCH = {"token_ids": np.arange(5, 23, dtype=np.int32).reshape(2, 9) * MASK, "mask": MASK, "token_types": 0 * MASK}
SMALL = {
    "vocab_size": 40,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
}


@pytest.fixture
def peer():
    pytest.importorskip("torch", reason="install the peers extra").set_grad_enabled(False)
    return pytest.importorskip("transformers", reason="install the peers extra")


def theirs(model, batch=BATCH):
    import torch

    return model.eval()(torch.tensor(batch["token_ids"]).long(), torch.tensor(batch["mask"]))


def ours(model, batch=BATCH):
    places = np.tile(np.arange(batch["mask"].shape[1], dtype=np.int32), (2, 1))
    every = {**batch, "places": places, "starts": places[:, :1]}
    return model({name: every[name] for name in model.input})


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("bert", "google-bert/bert-base-uncased"),
        ("distilbert", "distilbert/distilbert-base-uncased"),
        ("albert", "albert/albert-base-v2"),
        ("roberta", "FacebookAI/roberta-base"),
    ],
)
def test_hub_encoders_give_transformers_tokens_and_logits(family, name, peer):
    folder = downloaded(name)
    tokenizer, encoded = load_tokenizer(folder), peer.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.join(*tokenizer.encode(TEXTS))[0] == encoded(*TEXTS)["input_ids"]
    given = encoded(TEXTS, padding=True, return_tensors="np")
    batch = {"token_ids": given["input_ids"], "mask": given["attention_mask"], "token_types": 0 * given["input_ids"]}
    found = ours(create_model(family, weights=folder, task="pretraining"), batch)["words"].numpy()
    oracle = peer.AutoModelForMaskedLM.from_pretrained(folder)
    if family == "albert":
        # The file holds the trained word bias and a copy of zeros. transformers then uses the zeros.
        oracle.predictions.decoder.bias = oracle.predictions.bias
    expected = theirs(oracle, batch).logits.numpy()
    np.testing.assert_allclose(found[batch["mask"] > 0], expected[batch["mask"] > 0], atol=1e-3)


@pytest.mark.parametrize("family", ["bert", "albert", "electra", "roberta"])
def test_fine_tuned_heads_load_too(family, peer):
    config = peer.AutoConfig.for_model(family, **SMALL, intermediate_size=24, num_labels=2)
    (classifier := peer.AutoModelForSequenceClassification.from_config(config)).save_pretrained("classifier")
    found = ours(create_model(family, weights="classifier", task="classification"))
    np.testing.assert_allclose(found, theirs(classifier).logits, atol=1e-4)
    (reader := peer.AutoModelForQuestionAnswering.from_config(config)).save_pretrained("reader")
    found = ours(create_model(family, weights="reader", task="question_answering")).numpy()
    np.testing.assert_allclose(found[..., 1][MASK > 0], theirs(reader).end_logits.numpy()[MASK > 0], atol=1e-4)


def test_a_missing_tensor_or_another_family_is_named(peer):
    peer.BertModel(peer.BertConfig(**SMALL)).save_pretrained("bert")
    with pytest.raises(WeightsError, match="holds bert, not albert"):
        create_model("albert", weights="bert")
    tensors = load_file("bert/model.safetensors")
    del tensors["encoder.layer.1.output.dense.bias"]
    save_file(tensors, "bert/model.safetensors")
    with pytest.raises(WeightsError, match=r"layer\.1\.output\.dense\.bias"):
        create_model("bert", weights="bert")


def test_googles_bundle_loads(peer, tmp_path):
    model = peer.BertForPreTraining(config := peer.BertConfig(**SMALL, hidden_act="gelu_new"))
    tensors = {"global_step": np.int64(3)}
    for name, value in model.named_parameters():
        is_kernel = value.ndim == 2 and not re.search("embeddings|seq_relationship", name)
        for old, new in [
            (r"layer\.(\d)", r"layer_\1"),
            ("LayerNorm.weight", "LayerNorm.gamma"),
            ("LayerNorm.bias", "LayerNorm.beta"),
            ("_embeddings.weight", "_embeddings"),
            ("ship.weight", "ship.output_weights"),
            (r"(ship|predictions)\.bias", r"\1.output_bias"),
            ("weight$", "kernel"),
            (r"\.", "/"),
        ]:
            name = re.sub(old, new, name)
        tensors[name] = tensors[f"{name}/adam_m"] = value.numpy().T if is_kernel else value.numpy()
    Path("bundle").mkdir()
    slices, values = [""] * len(tensors), [tf.constant(value) for value in tensors.values()]
    tf.raw_ops.SaveV2(prefix="bundle/bert_model.ckpt", tensor_names=[*tensors], shape_and_slices=slices, tensors=values)
    Path("bundle/bert_config.json").write_text(json.dumps({**config.to_dict(), "hidden_act": "gelu"}))
    Path("bundle/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    found = ours(create_model("bert", weights=converted_bundle("bundle", tmp_path), task="pretraining"))
    expected = theirs(model)
    np.testing.assert_allclose(found["words"][1], expected.prediction_logits[1], atol=1e-4)
    np.testing.assert_allclose(found["order"][:, 0], expected.seq_relationship_logits, atol=1e-4)


def test_t5_gives_transformers_logits_and_greedy_text(peer):
    folder, prompts = downloaded("google-t5/t5-small"), [f"translate English to German: {text}" for text in TEXTS]
    model, tokenizer = peer.AutoModelForSeq2SeqLM.from_pretrained(folder), peer.AutoTokenizer.from_pretrained(folder)
    given = tokenizer(prompts, padding=True, return_tensors="pt")
    words = model.generate(**given, max_new_tokens=54, num_beams=1)
    inputs = {"source_ids": given["input_ids"], "source_mask": given["attention_mask"], "target_ids": words}
    found = create_model("t5", weights=folder)({key: value.numpy() for key, value in inputs.items()})
    np.testing.assert_allclose(found, model(**given, decoder_input_ids=words).logits, atol=1e-3)

    Path("prompts.txt").write_text("\n".join(prompts))
    result = run_prediction(Options(model="t5", weights=str(folder)), ["prompts.txt"], "out")
    texts = [json.loads(line)["text"] for line in Path(result["files"][0]).read_text().splitlines()]
    assert texts == tokenizer.batch_decode(words, skip_special_tokens=True)


def test_the_fine_tuned_distilbert_gets_794_of_872():
    data, weights = sample("glue/SST-2"), downloaded("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    result = tf_examples.evaluate("distilbert", task="classification", weights=weights, data=data)
    assert (round(result["metrics"]["accuracy"] * 872), result["examples"]) == (794, 872)


def test_squad_f1_is_that_of_transformers(peer):
    articles = json.loads(sample("squad/dev-v1.1.json").read_text())["data"][:40]
    few = [{"paragraphs": [{**each["paragraphs"][0], "qas": each["paragraphs"][0]["qas"][:2]}]} for each in articles]
    Path("dev.json").write_text(json.dumps({"data": few}))
    folder, questions = downloaded("distilbert/distilbert-base-cased-distilled-squad"), read_squad([Path("dev.json")])
    model = peer.AutoModelForQuestionAnswering.from_pretrained(folder)
    tokenizer, answers = peer.AutoTokenizer.from_pretrained(folder), []
    for question in questions:
        given = tokenizer(question.text, question.context, truncation="only_second", return_tensors="pt")
        found = model(given["input_ids"])
        starts, ends = found.start_logits[0].tolist(), found.end_logits[0].tolist()
        passage = [place for place, part in enumerate(given.sequence_ids()) if part == 1]
        _, first, last = max((starts[a] + ends[b], a, b) for a in passage for b in passage if 0 <= b - a < 30)
        answers.append(question.context[given.token_to_chars(first).start : given.token_to_chars(last).end])
    expected = answer_scores(answers, [question.answers for question in questions])
    result = tf_examples.evaluate("distilbert", task="question_answering", weights=folder, data="dev.json")
    assert result["metrics"]["f1"] == pytest.approx(expected["f1"], abs=0.5) and expected["f1"] > 75
