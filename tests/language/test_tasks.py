"""The text tasks and Wide & Deep, from files to predictions."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import distance, in_process, logged, needs_horovod, on_ranks, sample, saved_state

import tf_examples
from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.data.text.squad import read_squad
from tf_examples.data.text.tokenizer import train_tokenizer
from tf_examples.jobs import run_prediction
from tf_examples.tasks.question_answering import windows
from tf_examples.tasks.question_answering.config import QuestionData
from tf_examples.tasks.question_answering.spans import AnswerFinder
from tf_examples.tasks.shared.text.answer_scores import answer_scores


def predictions(path):
    """What the predict command writes for a file."""
    result = run_prediction(Options(model_dir="run"), [str(path)])
    return [json.loads(line) for line in Path(result["files"][0]).read_text().splitlines()]


def without_location(rows):
    return [{key: value for key, value in row.items() if key not in ("file", "line")} for row in rows]


def assert_refuses_bad_input(predictor, good_input):
    assert predictor.predict([]) == []
    with pytest.raises(UsageError, match=r"input 1 should be .* not int"):
        predictor.predict([good_input, 3])
    with pytest.raises(UsageError, match="a list of inputs"):
        predictor.predict("one text")


@pytest.mark.parametrize("name", ["dev-v1.1.json", "dev-v2.0.json"])
def test_gold_spans_come_back_through_sliding_windows(name):
    questions = read_squad([sample(f"squad/{name}")])[::40]
    tokenizer = train_tokenizer([question.context for question in questions], 30_000)
    spans = []
    for window in windows.make_windows(questions, tokenizer, QuestionData(max_length=150, stride=32)):
        span = {
            windows.QUESTION: window[windows.QUESTION],
            "start": window[windows.CHARACTER_STARTS][window[windows.ANSWER_START]],
            "end": window[windows.CHARACTER_ENDS][window[windows.ANSWER_END]],
            # A window without the answer scores 0, and so loses to "no answer".
            "score": window[windows.ANSWER_START],
            "null_score": 1,
        }
        spans.append(span)
    assert len(spans) > 1.5 * len(questions)
    finder = AnswerFinder(max_answer=30, may_lack_answers=True, null_threshold=0.0)
    found = list(finder.answers(spans, questions).values())
    assert answer_scores(found, [question.answers for question in questions])["exact_match"] > 98


@pytest.mark.slow
def test_a_classifier_learns_from_a_csv_and_predicts_from_its_run_folder_alone():
    words = np.random.default_rng(0).choice(["good", "film", "long", "plot", "the"], (200, 3))
    rows = [f"{' '.join(row)},{'=liked' if 'good' in row else 'other'}" for row in words]
    Path("reviews.csv").write_text("\n".join(["review,sentiment", *rows]))
    flags = {"recipe": "tiny", "steps": 250, "batch_size": 32, "learning_rate": 0.003, "model_dir": "run"}
    assert tf_examples.train("distilbert", data="reviews.csv", **flags)["metrics"]["accuracy"] == 1
    Path("reviews.csv").unlink()

    Path("new.txt").write_text("the good plot\n\nthe long film\n")
    written = predictions("new.txt")
    assert [(row["line"], row["label"]) for row in written] == [(1, "=liked"), (3, "other")]
    assert "'=liked" in Path("run/predictions/predictions.csv").read_text()

    predictor = tf_examples.load("run")
    assert predictor.predict(["the good plot", {"id": 7, "Review": "the long film"}]) == without_location(written)
    assert_refuses_bad_input(predictor, "the plot")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_scores_for_pairs_of_texts_are_regressed():
    rows = [f"{'very ' * (number % 5)}good\tfilm\t{number % 5 + number / 1000:.3f}" for number in range(100)]
    Path("scores.tsv").write_text("\n".join(["sentence1\tsentence2\tscore", *rows]))
    flags = {"recipe": "tiny", "steps": 200, "learning_rate": 0.005, "model_dir": "run"}
    assert tf_examples.train("distilbert", data="scores.tsv", **flags)["metrics"]["pearson"] > 0.9

    Path("new.tsv").write_text("sentence1\tsentence2\nvery very very good\tfilm\ngood\tfilm\n")
    high, low = tf_examples.load("run").predict([("very very very good", "film"), ["good", "film"]])
    assert [high, low] == without_location(predictions("new.tsv"))
    assert high["score"] > low["score"] + 1


@pytest.mark.slow
def test_questions_are_answered_from_files_and_from_memory():
    flags = {"recipe": "tiny", "task": "question_answering", "steps": 40, "learning_rate": 0.02, "model_dir": "run"}
    tf_examples.train("distilbert", data="synthetic", **flags)
    # The second passage needs several windows.
    contexts = ["dog sleeps here", "bird sings today " * 20]
    paragraphs = [{"context": context, "qas": [{"question": "first"}]} for context in contexts]
    Path("new.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))

    predictor = tf_examples.load("run")
    found = predictor.predict([("first", contexts[0]), {"question": "first", "context": contexts[1]}])
    assert found == predictions("new.json")
    assert all(row["answer"] and row["answer"] in context for row, context in zip(found, contexts, strict=True))
    assert_refuses_bad_input(predictor, ("first", "cat"))


@pytest.mark.slow
def test_pretraining_teaches_a_student_and_starts_a_second_phase():
    flags = {"data": "synthetic", "recipe": "tiny", "task": "pretraining", "learning_rate": 0.02}
    tf_examples.train("bert", **flags, steps=40, model_dir="run")
    Path("gaps.txt").write_text("red [MASK] sings <mask>\n")
    written = predictions("gaps.txt")
    assert [len(row["top"]) for row in written] == [5, 5]

    predictor = tf_examples.load("run")
    (filled,) = predictor.predict(["red [MASK] sings <mask>"])
    assert filled["masks"] == without_location(written)
    assert filled["word"] == written[0]["word"]
    assert_refuses_bad_input(predictor, "red [MASK]")
    with pytest.raises(UsageError, match=r"input 0: expected a \[MASK\]"):
        predictor.predict(["red cat"])

    taught = {"distillation.teacher": "run", "log_steps": 1}
    tf_examples.train("distilbert", **flags, steps=20, model_dir="student", set=taught)
    assert logged("student")[-1]["loss/teacher"] < logged("student")[0]["loss/teacher"] / 2

    flags |= {"learning_rate": 0, "set": {"optimizer.name": "lamb", "data.max_length": 48}}
    tf_examples.train("bert", **flags, steps=1, weights="run", model_dir="longer")
    assert distance("run", "longer") == 0


@pytest.mark.slow
def test_translation_learns_from_parallel_files():
    numbers = np.tile(["one", "two", "six", "ten", "red"], (300, 1))
    sentences = [" ".join(words) for words in np.random.default_rng(0).permuted(numbers, axis=1)[:, :4]]
    Path("train.en").write_text("\n".join(sentences))
    Path("train.fr").write_text("\n".join(sentences).upper())
    settings = {"data.source": "en", "data.target": "fr", "model.width": 32}
    flags = {"recipe": "tiny", "steps": 400, "batch_size": 32, "learning_rate": 0.005, "set": settings}
    assert tf_examples.train("transformer", data="train.en", model_dir="run", **flags)["metrics"]["bleu"] > 90

    Path("new.en").write_text("red two one six\n\n")
    written = predictions("new.en")
    assert [row["text"] for row in written] == ["RED TWO ONE SIX", ""]

    predictor = tf_examples.load("run")
    assert predictor.predict(["red two one six", ""]) == without_location(written)
    assert predictor.predict([("one", "two six")])[0]["source"] == "answer_me: one context: two six"
    assert_refuses_bad_input(predictor, "one")


@pytest.mark.exhaustive
@pytest.mark.slow
@needs_horovod
@pytest.mark.parametrize(
    "tasks",
    [
        pytest.param({"albert": "pretraining", "transformer": None, "wide_deep": None}, id="usual"),
        pytest.param({"bart": "summarization"}, id="bart", marks=pytest.mark.exhaustive),
    ],
)
def test_ranks_and_accumulation_give_the_one_process_weights(tasks):
    """On sequences that differ in length, and on sparse gradients."""

    def calls(name, **flags):
        flags |= {"dataset": "synthetic", "recipe": "tiny", "steps": 3, "learning_rate": 0.05}
        plain = {"optimizer.name": "sgd"}
        return [
            {"model": model, "task": task, "model_dir": f"{name}-{model}", "set": plain, **flags}
            for model, task in tasks.items()
        ]

    alone = in_process(calls("one"))
    shared = on_ranks(2, calls("two", strategy="horovod", accumulation_steps=2))
    for model, first, second in zip(tasks, alone, shared, strict=True):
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
