"""`load`, `predict`, `export` and `train` on the tiny checkpoints of tests/parity: each is used as what it is."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from parity.encoder_cases import FOLDER, POOLINGS, changed_checkpoint, sentence_checkpoint
from support import environment

import tf_examples
from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.data.text.tokenizer import HuggingFaceTokenizer
from tf_examples.jobs import run_export
from tf_examples.models import Bert

pytestmark = pytest.mark.slow


@pytest.fixture
def embedder(tmp_path):
    folder = sentence_checkpoint(*POOLINGS["mean"], tmp_path / "embedder")
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 8}))
    prompts = {"prompts": {"query": "q "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    return folder


def test_embeddings_follow_the_checkpoints_pooling_prompt_and_length(embedder):
    predictor = tf_examples.load(embedder, task="features")
    short, long = predictor.predict(["a b", "a b c d e f"])
    assert (short["truncated"], long["truncated"]) == (False, True)
    # [CLS] q a b [SEP]
    expected = predictor.model({"input_ids": [[2, 21, 5, 6, 3]], "attention_mask": [[1] * 5]})[0]
    np.testing.assert_allclose(short["embedding"], expected, atol=1e-6)
    assert np.linalg.norm(long["embedding"]) == pytest.approx(1)

    written = run_export(Options(model="bert", weights=str(embedder), task="features"), ["onnx"], "export")
    assert written["onnx"]["largest_difference"] < 1e-4
    with pytest.raises(UsageError, match="nothing to train"):
        tf_examples.train("bert", data="synthetic", task="features", weights=embedder)


def test_one_output_is_a_score(embedder, tmp_path):
    folder = changed_checkpoint("albert-classification", {}, tmp_path / "scorer")
    shutil.copy(embedder / "vocab.txt", folder)
    predictor = tf_examples.load(folder)
    inputs = {"input_ids": [[2, 5, 3, 6, 3]], "attention_mask": [[1] * 5], "token_type_ids": [[0, 0, 0, 1, 1]]}
    assert predictor.predict([("a", "b")])[0]["score"] == pytest.approx(float(predictor.model(inputs)[0, 0]), 1e-5)


@pytest.mark.exhaustive
def test_a_pair_gets_its_tokenizers_types_and_a_stored_run_keeps_its_own(tmp_path):
    folder = changed_checkpoint("bert-classification", {}, tmp_path / "scorer")
    vocabulary = {piece: index for index, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", "a", "b"])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    backend.save(str(folder / "tokenizer.json"))
    pair = backend.encode("a", "b")

    def second_type(predictor):
        (result,) = predictor.predict([("a", "b")])
        differences = []
        for types in (pair.type_ids, [0, 0, 0, 1, 1, 1]):
            inputs = {"input_ids": [pair.ids], "attention_mask": [pair.attention_mask], "token_type_ids": [types]}
            exponentials = np.exp(predictor.model(inputs)[0])
            differences.append(abs(exponentials.max() / exponentials.sum() - result["probability"]))
        return np.argmin(differences)

    assert second_type(tf_examples.load(folder)) == 0
    rows = [f"{'a ' * (row % 3)}c{row},b,{row % 2}" for row in range(20)]
    Path("pairs.csv").write_text("\n".join(["sentence1,sentence2,label", *rows]))
    flags = {"data": "pairs.csv", "weights": folder, "model_dir": "run", "batch_size": 4}
    with pytest.MonkeyPatch.context() as as_released:
        as_released.setattr(HuggingFaceTokenizer, "usual_second_type", lambda _: 1)
        tf_examples.train("bert", steps=1, **flags)
    tf_examples.train("bert", steps=2, **flags)
    assert second_type(tf_examples.load("run")) == 1
    tf_examples.train("bert", steps=1, **{**flags, "model_dir": "new"})
    assert second_type(tf_examples.load("new")) == 0


def test_a_run_reports_what_it_loaded_and_only_a_chosen_size_is_refused(embedder, capsys):
    tagger = shutil.copytree(FOLDER / "bert-token_classification", Path("tagger"))
    shutil.copy(embedder / "vocab.txt", tagger)
    flags = {"data": "synthetic", "weights": "tagger", "steps": 1}
    for model, changes in (("bert_large", {}), ("bert", {"model.depth": 3})):
        with pytest.raises(UsageError, match="depth=1"):
            tf_examples.train(model, set=changes, **flags)

    # The reference recipe's own preset is bert_large.
    tf_examples.train("bert", model_dir="run", **flags)
    printed = capsys.readouterr().err
    assert "bert_large" not in printed
    assert json.loads(Path("run/load_report.json").read_text()) == {
        "weights": "tagger",
        "loaded": ["embeddings", "block0"],
        "new": ["head_pooler", "logits"],
        "left_over": ["classifier.bias", "classifier.weight"],
    }
    assert "left over in tagger: classifier.bias" in printed


@pytest.mark.exhaustive
def test_a_saved_encoder_loads_in_a_process_that_only_imports_the_package(embedder):
    Bert(embedder, pooling="auto").save("model.keras")
    script = """if True:
        import sys, tf_examples
        assert not {"keras", "tensorflow"} & set(sys.modules)
        import tensorflow as tf, keras
        tf.config.threading.set_inter_op_parallelism_threads(3)  # refused once an operation has run
        print(keras.saving.load_model("model.keras")({"input_ids": [[2, 3]], "attention_mask": [[1, 1]]}).shape)
    """
    job = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True, check=False)
    assert job.stdout == "(1, 8)\n", job.stderr
