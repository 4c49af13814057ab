"""Public checkpoints of each kind give transformers' outputs, from the raw text on."""

import numpy as np
import pytest
from support import downloaded

import tf_examples
from tf_examples.data.text.tokenizer import load_tokenizer
from tf_examples.models import Roberta

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

TEXTS = ["Angela Merkel visited Paris with Siemens.", "Naïve café owners in 北京 rarely agree with Mr Wojciechowski!"]


@pytest.fixture
def transformers():
    pytest.importorskip("torch", reason="install the peers extra").set_grad_enabled(False)
    return pytest.importorskip("transformers", reason="install the peers extra")


def assert_close(found, expected):
    expected = np.asarray(expected)
    share = np.abs(np.asarray(found) - expected).max() / np.abs(expected).max()
    print(f"largest difference: {share:.1e} of the scale")
    assert share < 1e-4


def encoded_by(transformers, folder, *texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer(*texts, padding=True, return_tensors="np"), tokenizer(*texts, padding=True, return_tensors="pt")


def test_xlm_roberta(transformers):
    folder = downloaded("FacebookAI/xlm-roberta-base")
    tokenizer = load_tokenizer(folder)
    pair, _ = encoded_by(transformers, folder, *TEXTS)
    assert tokenizer.join(*tokenizer.encode(TEXTS)).token_ids == pair["input_ids"][0].tolist()

    arrays, tensors = encoded_by(transformers, folder, TEXTS)
    expected = transformers.AutoModelForMaskedLM.from_pretrained(folder)(**tensors).logits.numpy()
    every_position = np.indices(arrays["input_ids"].shape)[1]
    found = Roberta(folder, task="pretraining")({**arrays, "places": every_position})["words"].numpy()
    is_token = arrays["attention_mask"] > 0
    assert_close(found[is_token], expected[is_token])


def test_the_tagger(transformers):
    folder = downloaded("dslim/bert-base-NER")
    predictor = tf_examples.load(folder)
    arrays, tensors = encoded_by(transformers, folder, TEXTS)
    expected = transformers.AutoModelForTokenClassification.from_pretrained(folder)(**tensors).logits.numpy()
    is_token = arrays["attention_mask"] > 0
    assert_close(predictor.model(arrays).numpy()[is_token], expected[is_token])

    pipeline = transformers.pipeline("ner", str(folder), aggregation_strategy="first")
    for ours, theirs in zip(predictor.predict(TEXTS), pipeline(TEXTS), strict=True):
        found = [(entity["label"], entity["start"], entity["end"]) for entity in ours["entities"]]
        assert found == [(entity["entity_group"], entity["start"], entity["end"]) for entity in theirs]
        assert_close([entity["probability"] for entity in ours["entities"]], [entity["score"] for entity in theirs])


@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_embeddings(name):
    sentence_transformers = pytest.importorskip("sentence_transformers", reason="install the peers extra")
    folder = downloaded(name)
    texts = [*TEXTS, " ".join(TEXTS * 12)]
    expected = sentence_transformers.SentenceTransformer(str(folder)).encode(texts)
    assert_close([row["embedding"] for row in tf_examples.load(folder).predict(texts)], expected)


def test_the_reranker(transformers):
    folder = downloaded("cross-encoder/ms-marco-MiniLM-L6-v2")
    questions = ["Who visited Paris?"] * 2
    _, tensors = encoded_by(transformers, folder, questions, TEXTS)
    expected = transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**tensors).logits[:, 0]
    results = tf_examples.load(folder).predict(list(zip(questions, TEXTS, strict=True)))
    assert_close([row["score"] for row in results], expected)
