"""`export --format=transformers`: the names and values that transformers stores, and a folder that loads again."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from released import history
from safetensors.numpy import load_file
from support import downloaded

import tf_examples
from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.data.text.tokenizer import load_tokenizer, train_byte_tokenizer
from tf_examples.jobs import run_export
from tf_examples.models import create_model
from tf_examples.models.convert.export import to_checkpoint
from tf_examples.models.weights import WeightsError
from tf_examples.tasks.token_classification.windows import make_windows

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent / "checkpoints"
ENCODERS = ("bert", "distilbert", "albert", "electra", "roberta")
TEXTS = ["red cat runs", "the blue bird sings here today"]


def exported(output="out", **options):
    written = run_export(Options(**({"model_dir": "run"} | options)), ["transformers"], output)
    return Path(written["transformers"]["path"])


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("family", "head", "name"),
    [
        ("bert", "pretraining", "bert-pretraining"),
        ("bert", "question_answering", "bert-question_answering"),
        ("bert", "token_classification", "bert-token_classification"),
        ("albert", "pretraining", "albert-pretraining"),
        ("distilbert", "pretraining", "distilbert-pretraining"),
        ("distilbert", "classification", "distilbert-classification"),
        ("electra", "classification", "electra-classification"),
        ("roberta", "pretraining", "roberta-pretraining"),
        ("bart", "classification", "bart-classification"),
        ("bart", "text_to_text", "bart-text_to_text"),
        ("t5", "text_to_text", "t5"),
        ("t5", "text_to_text", "t5-gated"),
    ],
)
def test_a_checkpoint_is_written_as_transformers_wrote_it(family, head, name):
    config = read_json(FOLDER / name / "config.json")
    classes = {"num_classes": len(config["id2label"])} if "classification" in head and "id2label" in config else {}
    checkpoint = to_checkpoint(create_model(family, weights=FOLDER / name, task=head, **classes), family, head)

    theirs = load_file(FOLDER / name / "model.safetensors")
    # transformers may store a second copy of the masked-language head's bias.
    assert checkpoint.tensors.keys() == {key for key in theirs if not key.endswith("decoder.bias")}
    for key, tensor in checkpoint.tensors.items():
        np.testing.assert_array_equal(tensor, theirs[key], err_msg=key, strict=True)
    # Its newer releases call every T5 tied.
    stated = [key for key, value in checkpoint.config.items() if None not in (value, config.get(key))]
    shared_keys = set(stated) - {"tie_word_embeddings"}
    assert {key: checkpoint.config[key] for key in shared_keys} == {key: config[key] for key in shared_keys}


def test_a_classifier_from_scratch_loads_again_with_its_labels_and_its_moved_padding():
    history.unpack_run("language-roberta-classification", ".")
    folder = exported()
    assert read_json(folder / "config.json")["pad_token_id"] == 1
    for found, expected in zip(*(tf_examples.load(path).predict(TEXTS) for path in (folder, "run")), strict=True):
        assert found["label"] == expected["label"]
        assert found["probability"] == pytest.approx(expected["probability"], abs=1e-6)
    assert exported() == folder


def test_a_taggers_tokenizer_gives_each_word_the_tokens_that_it_was_trained_on():
    backend = tokenizers.Tokenizer.from_str(train_byte_tokenizer(TEXTS, 270).json)
    backend.add_special_tokens(["<s>", "</s>", "<pad>", "<mask>"])
    backend.save("tokenizer.json")
    flags = {"task": "token_classification", "recipe": "tiny", "set": {"data.tokenizer": "tokenizer.json"}}
    tf_examples.train("bert", data="synthetic", steps=1, model_dir="run", **flags)
    words = TEXTS[0].split()
    (window,) = make_windows(words, load_tokenizer(Path("run")), 64)
    written = tokenizers.Tokenizer.from_file(str(exported() / "tokenizer.json"))
    assert written.encode(words, is_pretokenized=True).ids == written.encode(TEXTS[0]).ids == window.inputs["token_ids"]


def test_a_writer_loads_again_with_its_generation_settings():
    history.unpack_run("language-t5-text_to_text", ".")
    settings = {"beams": 3, "no_repeat_ngram_size": 2, "min_new_tokens": 2, "max_new_tokens": 4, "force_end": True}
    again = tf_examples.load(exported(set=settings))
    assert again.generator.recipe.model_dump(include=settings.keys()) == settings
    for found, expected in zip(again.model.get_weights(), tf_examples.load("run").model.get_weights(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_what_transformers_lacks_is_refused_by_name_and_no_users_folder_is_replaced():
    with pytest.raises(WeightsError, match="no bert with embedding_width=4"):
        to_checkpoint(
            create_model("bert", vocab_size=9, width=8, depth=1, heads=2, embedding_width=4), "bert", "features"
        )
    history.unpack_run("language-transformer-translation", "other")
    with pytest.raises(UsageError, match="not for transformer"):
        exported(model_dir="other/run")
    assert not Path("out").exists()

    history.unpack_run("language-distilbert-classification", ".")
    Path("out/transformers").mkdir(parents=True)
    Path("out/transformers/config.json").write_text("mine")
    with pytest.raises(UsageError, match="not an earlier export"):
        exported()
    assert Path("out/transformers/config.json").read_text() == "mine"


@pytest.fixture
def transformers():
    pytest.importorskip("torch", reason="install the peers extra").set_grad_enabled(False)
    return pytest.importorskip("transformers", reason="install the peers extra")


def load_theirs(transformers, folder):
    """Every tensor must have its place, and every place its tensor."""
    (architecture,) = read_json(folder / "config.json")["architectures"]
    model, report = getattr(transformers, architecture).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert type(transformers.AutoConfig.from_pretrained(folder)) is type(model.config)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def assert_same_outputs_on_a_pair(transformers, folder, ours):
    """Each side tokenizes for itself."""
    model, their_tokenizer = load_theirs(transformers, folder)
    theirs = model(**their_tokenizer(*TEXTS, return_tensors="pt"))
    tokenizer = load_tokenizer(Path("run"))
    token_ids, token_types = (np.int32([part]) for part in tokenizer.join(*tokenizer.encode(TEXTS)))
    positions = np.indices(token_ids.shape, np.int32)[1]
    inputs = {"token_ids": token_ids, "mask": np.ones_like(token_ids), "token_types": token_types}
    # ELECTRA's generator must replace no token.
    places = positions * 0 - 1 if "draws" in ours.input else positions
    inputs |= {"places": places, "starts": positions[:, :1], "draws": np.zeros(token_ids.shape, np.float32)}
    found = ours({name: inputs[name] for name in ours.input})

    expected = np.stack([theirs[0], theirs[1]], axis=-1) if "start_logits" in theirs else theirs[0].numpy()
    if isinstance(found, dict) and "replaced" in found:
        found = found["replaced"]
    elif isinstance(found, dict):
        vocabulary = read_json(Path("run/tokenizer.json"))["model"]["vocab"]
        expected = expected[..., their_tokenizer.convert_tokens_to_ids(sorted(vocabulary, key=vocabulary.get))]
        found = found["words"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    return model.config


@pytest.mark.exhaustive
@pytest.mark.parametrize("task", ["classification", "question_answering", "pretraining"])
@pytest.mark.parametrize("family", ENCODERS)
def test_transformers_gives_an_encoders_outputs(family, task, transformers):
    history.unpack_run(f"language-{family}-{task}", ".")
    assert_same_outputs_on_a_pair(transformers, exported(), tf_examples.load("run").model)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("family", "labels", "problem_type", "names"),
    [
        ("bart", ["good", "bad"], "single_label_classification", ["bad", "good"]),
        ("distilbert", [["a", "b"], ["b"], []], "multi_label_classification", ["a", "b"]),
        ("albert", [number + 0.37 for number in range(30)], "regression", ["score"]),
    ],
)
def test_transformers_knows_the_kind_of_labels(family, labels, problem_type, names, transformers):
    rows = [{"text": f"{TEXTS[row % 2]} {row}", "label": labels[row % len(labels)]} for row in range(30)]
    Path("train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    # ALBERT then has no projection, and transformers has one.
    settings = {"model.width": 12, "model.embedding_width": 12} if family == "albert" else {}
    flags = {"task": "classification", "recipe": "tiny", "steps": 1, "model_dir": "run", "set": settings}
    ours = tf_examples.train(family, data="train.jsonl", **flags).model
    config = assert_same_outputs_on_a_pair(transformers, exported(), ours)
    assert (config.problem_type, list(config.id2label.values())) == (problem_type, names)


@pytest.mark.exhaustive
def test_transformers_gives_a_taggers_outputs(transformers):
    flags = {"task": "token_classification", "recipe": "tiny", "steps": 1, "model_dir": "run"}
    ours = tf_examples.train("roberta", data="synthetic", **flags).model
    assert "O" in assert_same_outputs_on_a_pair(transformers, exported(), ours).label2id


@pytest.mark.exhaustive
def test_xlm_roberta_keeps_its_name_and_its_tokenizer(transformers):
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    size = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = transformers.XLMRobertaConfig(vocab_size=len(tokenizer), type_vocab_size=1, **size)
    transformers.XLMRobertaForSequenceClassification(config).save_pretrained("run")
    tokenizer.save_pretrained("run")
    folder = exported(model_dir=None, model="roberta", task="classification", weights="run")
    assert (
        assert_same_outputs_on_a_pair(transformers, folder, tf_examples.load("run").model).model_type == "xlm-roberta"
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bart", {"beams": 3, "beam_search": "transformers", "force_end": True}),
        (
            "t5",
            {"model.gated": True, "model.activation": "gelu", "model.tie_output": False, "model.scale_output": False},
        ),
        ("gpt2", {"lora.rank": 2, "beams": 2}),
    ],
)
def test_transformers_generates_the_same_text(family, settings, transformers):
    flags = {"recipe": "tiny", "steps": 30, "learning_rate": 0.01, "set": {"max_new_tokens": 6, **settings}}
    tf_examples.train(family, data="synthetic", model_dir="run", **flags)
    model, tokenizer = load_theirs(transformers, exported())
    encoded = tokenizer(TEXTS, padding=True, return_tensors="pt")
    generated = model.generate(**encoded)
    ours = tf_examples.load("run")

    if family == "gpt2":
        generated = generated[:, encoded["input_ids"].shape[1] :]
        longer = {key: value[1:] for key, value in encoded.items()}
        expected = model(**longer).logits
        found = ours.model({"token_ids": longer["input_ids"].numpy(), "mask": longer["attention_mask"].numpy()})
    else:
        expected = model(**encoded, decoder_input_ids=generated).logits
        inputs = {"source_ids": encoded["input_ids"], "source_mask": encoded["attention_mask"], "target_ids": generated}
        found = ours.model({key: value.numpy() for key, value in inputs.items()})
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
    texts = [text.strip() for text in tokenizer.batch_decode(generated, skip_special_tokens=True)]
    assert any(texts) and [result["text"].strip() for result in ours.predict(TEXTS)] == texts


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("distilbert", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        ("t5", "google/flan-t5-small"),
        ("gpt2", "distilbert/distilgpt2"),
        ("bart", "facebook/bart-base"),
    ],
)
def test_a_public_checkpoint_comes_back_as_it_was(family, name, transformers):
    original = downloaded(name)
    model, tokenizer = load_theirs(transformers, exported(model_dir=None, model=family, weights=str(original)))
    text = "Naïve café owners don't agree!"
    token_ids = tokenizer(text, return_tensors="pt")["input_ids"]
    assert token_ids.tolist() == [transformers.AutoTokenizer.from_pretrained(name)(text)["input_ids"]]
    inputs = {"decoder_input_ids": token_ids} if model.config.is_encoder_decoder else {}
    expected = type(model).from_pretrained(original)(token_ids, **inputs).logits
    np.testing.assert_array_equal(model(token_ids, **inputs).logits, expected)
