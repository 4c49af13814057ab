"""The text tasks and Wide & Deep, from files to predictions."""

import itertools
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import distance, in_process, logged, needs_horovod, on_ranks, sample, saved_state

import tf_examples
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.data.text.squad import answer_scores, read_squad
from tf_examples.data.text.tokenizer import train_tokenizer
from tf_examples.jobs import run_prediction
from tf_examples.models import create_model
from tf_examples.tasks.question_answering.task import QuestionAnswering
from tf_examples.tasks.shared.text.search import beam_search

SMALL = {"vocab_size": 5, "width": 8, "depth": 2, "heads": 2, "hidden": 8}


def predictions(path):
    result = run_prediction(Options(model_dir="run"), [str(path)])
    return [json.loads(line) for line in Path(result["files"][0]).read_text().splitlines()]


def test_packed_sequences_do_not_see_each_other():
    model, ids = create_model("bert", **SMALL), np.int32([[1, 2, 3, 4, 2]])

    def features(ids, mask):
        return model({"token_ids": ids, "mask": np.int32([mask]), "token_types": 0 * ids})

    np.testing.assert_allclose(features(ids, [1, 1, 2, 2, 2])[:, 2:], features(ids[:, 2:], [1, 1, 1]), atol=1e-5)


@pytest.mark.parametrize("family", ["transformer", "t5"])
def test_a_wide_beam_finds_what_trying_every_sentence_finds(family):
    keras.utils.set_random_seed(1)
    model, source = create_model(family, **SMALL), np.int32([[2, 3, 4, 1, 0]])
    every = np.int32([*itertools.product(range(5), repeat=3)])
    inputs = {"source_ids": source.repeat(125, 0)[:, :4], "source_mask": np.ones((125, 4), np.int32)}
    logs = tf.nn.log_softmax(model({**inputs, "target_ids": np.pad(every, [(0, 0), (1, 0)])[:, :3]}))
    counted = np.cumsum(every == 1, 1) - (every == 1) == 0
    totals = np.sum(tf.gather(logs, every, batch_dims=2) * counted, 1)
    best = np.argmax(totals / ((5 + counted.sum(1)) / 6) ** 4)
    found = beam_search(model.get_layer("encoder_decoder"), source, np.sign(source), [3], 1, 125, 4.0)[0].numpy()
    assert found[: counted[best].sum()].tolist() == every[best][counted[best]].tolist()


@pytest.mark.parametrize("name", ["dev-v1.1.json", "dev-v2.0.json"])
def test_gold_spans_come_back_through_sliding_windows(name):
    questions, task = read_squad([sample(f"squad/{name}")])[::40], QuestionAnswering()
    task.recipe = resolve(
        Options(model="bert", task="question_answering", set=["data.max_length=150", "data.stride=32"])
    )
    task.tokenizer, task.facts = train_tokenizer([q.context for q in questions], 30_000), {"may_lack_answers": True}
    spans = [
        {
            "question": w["question"],
            "from": w["from"][w["first"]],
            "to": w["to"][w["last"]],
            "score": w["first"],
            "null": 1,
        }
        for w in task.windows(questions)
    ]
    assert len(spans) > 1.5 * len(questions)
    found = list(task.answers(spans, questions).values())
    assert answer_scores(found, [question.answers for question in questions])["exact_match"] > 98


@pytest.mark.slow
def test_a_classifier_learns_from_a_csv_and_predicts_from_its_run_folder_alone():
    words = np.random.default_rng(0).choice(["good", "film", "long", "plot", "the"], (200, 3))
    rows = [f"{' '.join(row)},{'=liked' if 'good' in row else 'other'}" for row in words]
    Path("reviews.csv").write_text("\n".join(["review,sentiment", *rows]))
    flags = {"recipe": "tiny", "steps": 150, "batch_size": 16, "learning_rate": 0.01, "model_dir": "run"}
    assert tf_examples.train("distilbert", data="reviews.csv", **flags)["metrics"]["accuracy"] == 1
    Path("reviews.csv").unlink()
    Path("new.txt").write_text("the good plot\n\nthe long film\n")
    assert [(row["line"], row["label"]) for row in predictions("new.txt")] == [(1, "=liked"), (3, "other")]
    assert "'=liked" in Path("run/predictions/predictions.csv").read_text()


@pytest.mark.slow
def test_pretraining_teaches_a_student_and_starts_a_second_phase():
    flags = {"data": "synthetic", "recipe": "tiny", "task": "pretraining", "learning_rate": 0.02}
    tf_examples.train("bert", **flags, steps=40, model_dir="run")
    Path("gaps.txt").write_text("red [MASK] sings <mask>\n")
    assert [len(row["top"]) for row in predictions("gaps.txt")] == [5, 5]
    taught = {"distillation.teacher": "run", "log_steps": 1}
    tf_examples.train("distilbert", **flags, steps=20, model_dir="student", set=taught)
    assert logged("student")[-1]["loss/teacher"] < logged("student")[0]["loss/teacher"] / 2
    flags |= {"learning_rate": 0, "set": {"optimizer.name": "lamb", "data.max_length": 48}}
    tf_examples.train("bert", **flags, steps=1, weights="run", model_dir="longer")
    assert distance("run", "longer") == 0


@pytest.mark.slow
def test_translation_learns_from_parallel_files():
    sentences = np.random.default_rng(0).permuted(np.tile(["one", "two", "six", "ten", "red"], (300, 1)), axis=1)[:, :4]
    for language, spell in (("en", str), ("fr", str.upper)):
        Path(f"train.{language}").write_text("\n".join(spell(" ".join(words)) for words in sentences))
    settings = {"data.source": "en", "data.target": "fr", "model.width": 32}
    flags = {"recipe": "tiny", "steps": 400, "batch_size": 32, "learning_rate": 0.005, "set": settings}
    assert tf_examples.train("transformer", data="train.en", model_dir="run", **flags)["metrics"]["bleu"] > 90
    Path("new.en").write_text("red two one six\n\n")
    assert [row["text"] for row in predictions("new.en")] == ["RED TWO ONE SIX", ""]


@pytest.mark.slow
@needs_horovod
def test_ranks_and_accumulation_give_the_one_process_weights():
    """On sequences that differ in length, and on sparse gradients."""

    def calls(name, **flags):
        flags |= {"dataset": "synthetic", "recipe": "tiny", "steps": 3, "learning_rate": 0.05}
        plain = {"optimizer.name": "sgd"}
        return [
            {"model": model, "task": task, "model_dir": f"{name}-{model}", "set": plain, **flags}
            for model, task in (("albert", "pretraining"), ("transformer", None), ("wide_deep", None))
        ]

    alone, shared = in_process(calls("one")), on_ranks(2, calls("two", strategy="horovod", accumulation_steps=2))
    for model, first, second in zip(("albert", "transformer", "wide_deep"), alone, shared, strict=True):
        assert distance(f"one-{model}", f"two-{model}") < 1e-5
        assert second["metrics"] == pytest.approx(first["metrics"], abs=1e-3)


@pytest.mark.slow
def test_wide_and_deep_ranks_the_groups_of_prebatched_records():
    random = np.random.default_rng(0)
    with tf.io.TFRecordWriter("part-00000.tfrecord") as writer:
        for start in range(0, 1200, 120):
            ads = np.concatenate([random.permutation(12)[:4] for _ in range(30)])
            clicked = (ads.reshape(-1, 4) == ads.reshape(-1, 4).max(1, keepdims=True)).ravel().astype(int)
            columns = {"ad_id": ads, "display_id": np.arange(start, start + 120) // 4, "label": clicked}
            features = {key: {"int64_list": {"value": values}} for key, values in columns.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    settings = {"data.group": "display_id", "data.hashed": {"ad_id": 1000}}
    flags = {"recipe": "tiny", "steps": 100, "batch_size": 64, "set": settings, "model_dir": "run"}
    assert tf_examples.train("wide_deep", data="part-00000.tfrecord", **flags)["metrics"]["map_at_12"] > 0.9
    (wide,) = (
        v
        for name, v in saved_state("run").items()
        if name.startswith("model/") and v.shape[1:] == (1,) and len(v) >= 1000
    )
    assert np.count_nonzero(wide) == 12
    assert len(predictions("part-00000.tfrecord")) == 1200
