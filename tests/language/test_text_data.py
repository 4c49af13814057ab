"""What the text tasks make of people's data: whole texts, true lines, lists of labels and Hugging Face's folders."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tensorflow as tf
from task_parts import TaskParts

import tf_examples
from tf_examples import UsageError
from tf_examples.data.lines import read_lines
from tf_examples.data.text.rows import stored_rows
from tf_examples.tasks.pretraining.readers.bert_records import record_rows
from tf_examples.tasks.text_to_text.data import read_pairs
from tf_examples.tasks.text_to_text.readers.pairs import PairOptions
from tf_examples.tasks.text_to_text.readers.parallel import read_parallel


def json_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def hub_folder(splits, features=None, form="parquet"):
    """Write the rows of each split as the hub does, or as `save_to_disk` does."""
    for split, rows in splits.items():
        described = {"huggingface": json.dumps({"info": {"features": features or {}}})}
        table = pyarrow.Table.from_pylist(rows).replace_schema_metadata(described)
        folder = Path("hub", "data" if form == "parquet" else split)
        folder.mkdir(parents=True, exist_ok=True)
        if form == "parquet":
            pyarrow.parquet.write_table(table, folder / f"{split}-00000-of-00001.parquet")
            continue
        with pyarrow.ipc.new_stream(folder / "data-00000-of-00001.arrow", table.schema) as writer:
            writer.write_table(table)
        (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
        (folder / "dataset_info.json").write_text("{}")
        Path("hub/dataset_dict.json").write_text(json.dumps({"splits": list(splits)}))
    return "hub"


def question(number, text="who", answer="cat"):
    answers = {"text": [answer], "answer_start": [2]}
    return {"id": f"q{number}", "question": text, "context": f"a {answer} sleeps {number}", "answers": answers}


def class_counts(parts):
    counts = [parts.definition.count_classes(parts.data, split).counts for split in (parts.data.train, parts.data.eval)]
    return dict(zip(parts.data.metadata.class_names, np.sum(counts, axis=0).tolist(), strict=True))


def test_a_text_is_cut_only_by_the_model_or_the_user_and_always_counted():
    texts = [f"{'a ' * 160}{number}" for number in range(19)] + ["a " * 600]
    path = json_lines("all.jsonl", [{"text": text, "label": number % 2} for number, text in enumerate(texts)])
    for _ in ("cold", "cached"):
        parts = TaskParts("bert", data_dir=path)
        assert parts.recipe.data.max_length == 512
        assert parts.data.train.lengths.min() > 160
        assert parts.data.skipped == {"texts cut at 512 tokens": 1}
    assert [row["truncated"] for row in parts.predictor.predict(texts[-2:])] == [False, True]
    assert TaskParts("bert", data_dir=path, set={"data.max_length": 64}).data.skipped == {"texts cut at 64 tokens": 20}
    smaller = TaskParts("roberta", task="classification", data_dir=path, set={"model.max_positions": 202})
    assert smaller.recipe.data.max_length == 200


def test_long_questions_and_answers_stay_whole():
    rows = [question(number, "who " * 100, " ".join(["cat"] * 40)) for number in range(20)]
    flags = {"task": "question_answering", "data_dir": json_lines("all.jsonl", rows)}
    parts = TaskParts("bert", **flags)
    assert parts.data.skipped == {}
    assert parts.task.finder.max_answer == 40
    parts = TaskParts("bert", **flags, set={"data.max_question": 8})
    assert parts.data.skipped == {"questions cut at 8 tokens": 20}
    assert [row["truncated"] for row in parts.predictor.predict([("who " * 9, "cat"), ("who", "cat")])] == [True, False]


def test_a_generated_text_may_be_as_long_as_the_targets():
    path = json_lines("all.jsonl", [{"source": f"s {number}", "target": "t " * 200} for number in range(20)])
    parts = TaskParts("transformer", data_dir=path)
    assert parts.data.skipped == {}
    assert parts.data.metadata.extra_length > 200
    for _ in ("cold", "cached"):
        parts = TaskParts("transformer", data_dir=path, set={"data.max_length": 8, "data.max_target_length": 3})
        assert parts.data.skipped == {"targets cut at 3 tokens": 20}
    assert [row["truncated"] for row in parts.predictor.predict(["s " * 8, "s " * 7])] == [True, False]
    end_id = parts.data.metadata.tokenizer.end_id
    assert parts.predictor.generator.reached_limit(np.array([7, 7, 7, end_id]), source_length=5)
    assert not parts.predictor.generator.reached_limit(np.array([7, 7, end_id]), source_length=5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n"])
def test_a_carriage_return_inside_a_sentence_shifts_nothing(ending, encoding):
    Path("a.en").write_bytes(ending.join(["one\rmore", "two", "three", ""]).encode(encoding))
    Path("a.de").write_bytes(ending.join(["eins", "zwei", "drei\rmal", ""]).encode(encoding))
    assert list(read_parallel([Path("a.en")], "de")) == [("one more", "eins"), ("two", "zwei"), ("three", "drei mal")]


@pytest.mark.parametrize("end", ["", "\r", "\n"])
def test_old_mac_files_have_lines(end):
    Path("a.txt").write_bytes(f"a\rb\rc{end}".encode())
    assert [text for _, text in read_lines(Path("a.txt"))] == ["a", "b", "c"]


@pytest.mark.parametrize("form", ["json", "csv", "flags"])
def test_a_list_is_several_labels(form):
    labels = [["billing"], ["billing", "log in"], ["log in", "billing"], []] * 5
    settings = {}
    if form == "flags":
        labels = [[int("billing" in names), int("log in" in names)] for names in labels]
        Path("names.txt").write_text("billing\nlog in\n")
        settings = {"data.labels": "names.txt"}
    path = json_lines("all.jsonl", [{"text": f"ticket {n}", "label": label} for n, label in enumerate(labels)])
    if form == "csv":
        path = "all.csv"
        Path(path).write_text("text,labels\n" + "".join(f'ticket {n},"{label}"\n' for n, label in enumerate(labels)))
    parts = TaskParts("bert", data_dir=path, set=settings)
    assert parts.data.metadata.classes.multi_label
    assert class_counts(parts) == {"billing": 15, "log in": 10}


def test_labels_with_an_exponent_are_plain_numbers():
    Path("all.csv").write_text("text,label\n" + "".join(f"film {number},{number % 2:e}\n" for number in range(20)))
    assert class_counts(TaskParts("bert", data_dir="all.csv")) == {"0": 10, "1": 10}


def test_objects_are_never_class_names():
    path = json_lines("all.jsonl", [{"text": "a", "label": [{"start": 1}]}])
    with pytest.raises(UsageError, match="line 1: label holds objects"):
        TaskParts("bert", data_dir=path)


@pytest.mark.slow
def test_several_labels_are_learned_predicted_and_exported():
    words = np.random.default_rng(0).choice(["cat", "dog", "red", "the", "sky", "old"], (300, 4)).tolist()
    rows = [{"text": " ".join(row), "label": sorted({"cat", "dog"} & set(row))} for row in words]
    flags = {"recipe": "tiny", "steps": 400, "batch_size": 32, "learning_rate": 0.003, "model_dir": "run"}
    metrics = tf_examples.train("distilbert", data=json_lines("all.jsonl", rows), **flags)["metrics"]
    assert min(metrics["f1"], metrics["macro_f1"], 100 * metrics["accuracy"]) > 95

    predictor = tf_examples.load("run")
    found = predictor.predict(["the dog red cat", "the old red sky", "the old red dog"])
    assert [row["labels"] for row in found] == [["cat", "dog"], [], ["dog"]]
    serving = predictor.serving()
    outputs = serving.function(*map(tf.constant, serving.example))
    np.testing.assert_allclose(outputs["probabilities"], tf.sigmoid(outputs["logits"]))


def test_spellings_are_one_class_and_a_total_is_no_example():
    spellings = [unicodedata.normalize("NFD", "café"), "CAFÉ", "café", "tea"] * 5
    lines = [f"{number},order {number},{label}" for number, label in enumerate(spellings)]
    Path("all.csv").write_text("\n".join(["id,text,label", *lines, "Total,,20"]), "utf-8")
    parts = TaskParts("bert", data_dir="all.csv")
    assert class_counts(parts) == {"café": 15, "tea": 5}
    assert parts.data.skipped == {"rows of totals": 1}


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_class_labels_bring_their_names_and_an_unlabelled_test_split_is_not_scored(form):
    train = [{"sentence": f"film {number}", "label": int(number < 5), "idx": number} for number in range(20)]
    test = [{"sentence": f"new {number}", "label": -1, "idx": number} for number in range(3)]
    features = {"label": {"names": ["worse", "better"], "_type": "ClassLabel"}}
    parts = TaskParts("bert", data_dir=hub_folder({"train": train, "test": test}, features, form))
    assert list(class_counts(parts).items()) == [("worse", 15), ("better", 5)]
    assert parts.data.skipped == {"texts without a label": 3}
    assert not parts.data.eval_is_test


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_questions_with_nested_answers(form):
    folder = hub_folder({"train": [question(0), question(1)], "validation": [question(2)]}, form=form)
    data = TaskParts("bert", task="question_answering", data_dir=folder).data
    assert [(found.id, found.answers, found.answer_start) for found in data.scored_questions] == [("q2", ["cat"], 2)]
    assert (len(data.train), data.eval_is_test) == (2, False)
    parts = TaskParts("t5", data_dir=folder)
    (pair,) = read_pairs(parts.data.scored_files, PairOptions(parts.recipe.data, None))
    assert pair[:2] == ("answer_me: who context: a cat sleeps 2", ["cat"])


@pytest.mark.parametrize(("settings", "expected"), [({}, ("yes", ["oui"])), ({"data.source": "fr"}, ("oui", ["yes"]))])
def test_translation_dictionaries(settings, expected):
    train = [{"translation": {"fr": "non", "en": "no"}}, {"translation": {"fr": "", "en": "lost"}}]
    folder = hub_folder({"train": train, "test": [{"translation": {"fr": "oui", "en": "yes"}}]})
    parts = TaskParts("transformer", data_dir=folder, set=settings)
    (pair,) = read_pairs(parts.data.scored_files, PairOptions(parts.recipe.data, None))
    assert pair[:2] == expected
    assert parts.data.eval_is_test
    assert parts.data.skipped == {"pairs with an empty side": 1}


@pytest.mark.parametrize("rows", [["A cat.\nA dog.", "Red sky."], ["A cat.\n", "A dog.\n", "", "Red sky.\n"]])
def test_a_text_column_is_the_same_corpus_as_a_text_file(rows):
    Path("plain").mkdir()
    Path("plain/train.txt").write_text("A cat.\nA dog.\n\nRed sky.\n")
    Path("plain/valid.txt").write_text("A red dog.\n")
    folder = hub_folder({"train": [{"text": text} for text in rows], "validation": [{"text": "A red dog."}]})
    plain, hub = (TaskParts("bert", task="pretraining", data_dir=path).data for path in ("plain", folder))
    assert (hub.train.fingerprint, hub.eval.fingerprint) == (plain.train.fingerprint, plain.eval.fingerprint)


def test_compressed_records():
    example = {"input_ids": [3, 4, 1], "input_mask": [1, 1, 1], "segment_ids": [0, 0, 0]}
    features = {key: {"int64_list": {"value": values}} for key, values in example.items()}
    with tf.io.TFRecordWriter("a.tfrecord.gz", "GZIP") as writer:
        writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    assert [row["token_ids"].tolist() for row in record_rows([Path("a.tfrecord.gz")], 10)] == [[3, 4, 1]]


def test_an_example_is_known_by_its_raw_text():
    rows = [{"text": f"{'same ' * 20}{number}", "label": number % 2} for number in range(20)]
    cut = TaskParts("bert", data_dir=json_lines("a.jsonl", rows), set={"data.max_length": 8})
    whole = TaskParts("bert", data_dir=json_lines("b.jsonl", rows[::-1]))
    first, second = (stored_rows(parts.data.train)[0].identities().tolist() for parts in (cut, whole))
    assert first == second[::-1]
    assert len(set(first)) == 20


@pytest.mark.parametrize(("family", "task"), [("bert", "pretraining"), ("bert", "question_answering"), ("t5", None)])
def test_class_names_are_refused_where_there_are_no_classes(family, task):
    Path("names.txt").write_text("a\nb\n")
    flags = {"task": task, "dataset": "synthetic", "labels": "names.txt"}
    with pytest.raises(UsageError, match=r"data\.labels"):
        TaskParts(family, **flags)
    assert TaskParts(family, **flags, set={"data.earlier_rules": True}).data.train


def test_a_teacher_is_refused_for_scores():
    path = json_lines("all.jsonl", [{"text": f"film {number}", "label": number / 7} for number in range(30)])
    TaskParts("bert", data_dir=path).data.metadata.tokenizer.save(Path())
    with pytest.raises(UsageError, match=r"distillation\.teacher needs classes"):
        TaskParts("bert", data_dir=path, set={"distillation.teacher": str(Path.cwd())})


def test_texts_without_a_label_are_counted():
    lines = [f"film {number},{label}" for number, label in enumerate(["good", "bad", "N/A", ""] * 5)]
    Path("all.csv").write_text("\n".join(["text,label", *lines]))
    parts = TaskParts("bert", data_dir="all.csv")
    assert class_counts(parts) == {"bad": 5, "good": 5}
    assert parts.data.skipped == {"texts without a label": 10}


def test_many_whole_scores_are_no_classes():
    lines = [f"{7 * number},post {number},{'ab'[number % 2]}" for number in range(30)]
    Path("all.csv").write_text("\n".join(["score,text,subreddit", *lines]))
    with pytest.raises(UsageError, match=r"number in score or the class in subreddit.*data.label"):
        _ = TaskParts("bert", data_dir="all.csv").data
    assert TaskParts("bert", data_dir="all.csv", set={"data.label": "score"}).data.metadata.is_regression


def test_a_column_of_0_and_1_for_each_class():
    lines = [f"c{number},a remark {number},{number % 2},0,{int(number < 5)}" for number in range(20)]
    Path("data").mkdir()
    Path("data/train.csv").write_text("\n".join(["id,comment_text,toxic,threat,insult", *lines]))
    Path("data/test.csv").write_text("id,comment_text\nd1,a new remark\n")
    parts = TaskParts("bert", data_dir="data")
    assert parts.data.metadata.classes.multi_label
    assert list(class_counts(parts).items()) == [("toxic", 10), ("threat", 0), ("insult", 5)]
    assert parts.data.skipped == {"texts without a label": 1}


@pytest.mark.parametrize(
    ("labels", "kind", "is_regression"),
    [
        ([1.0, 1.5, 2.0, 2.5] * 5, "auto", True),
        ([1.0, 1.5, 2.0, 2.5] * 5, "single", False),
        ([-1.0, 0.0, 1.0] * 5, "auto", False),
        ([1, 2, 3, 4, 5] * 5, "number", True),
        (range(50, 400, 9), "auto", True),
        (range(30), "auto", False),
        ([*range(100, 400, 10)] * 3, "auto", False),
    ],
)
def test_numbers_are_scores_or_classes(labels, kind, is_regression):
    path = json_lines("all.jsonl", [{"text": f"film {row}", "label": label} for row, label in enumerate(labels)])
    assert TaskParts("bert", data_dir=path, set={"data.label_kind": kind}).data.metadata.is_regression == is_regression


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_run_that_took_half_stars_for_classes_resumes_with_them():
    """Release 0.2 did so by itself, and its config.yaml has no `label_kind`."""
    path = json_lines("all.jsonl", [{"text": f"film {row}", "label": 1 + row % 3 / 2} for row in range(30)])
    options = {"recipe": "tiny", "data": path, "model_dir": "run"}
    tf_examples.train("bert", **options, steps=1, set={"data.label_kind": "single"})
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("  label_kind: single\n", ""))
    result = tf_examples.train("bert", **options, steps=2)
    assert result["step"] == 2 and "accuracy" in result["metrics"]


@pytest.mark.slow
def test_a_new_head_starts_at_the_mean_of_large_scores():
    path = json_lines("all.jsonl", [{"text": f"film {price}", "label": price} for price in range(50, 400, 9)])
    parts = TaskParts("bert", data_dir=path)
    parts.definition.adapt_model(parts.recipe, parts.data, parts.model)
    assert parts.predictor.predict(["film"])[0]["score"] == pytest.approx(220, abs=30)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [["rare", "usual"], [["rare", "usual"], []]])
def test_class_weights_count_in_the_training_loss(labels):
    path = json_lines("all.jsonl", [{"text": f"film {row}", "label": labels[row % 2]} for row in range(10)])
    parts = TaskParts("bert", data_dir=path, set={"class_weight": {"rare": 5}})
    batch = {key: tf.constant(value) for key, value in parts.data.train.fetch(np.arange(8)).items()}
    batch["weight"] = tf.ones(8)
    scores = parts.task.score(parts.model, batch)
    targets = scores.targets.numpy()
    is_rare = targets == 0 if targets.ndim == 1 else targets[:, 0] > 0
    share = 1 if targets.ndim == 1 else 1 / 2
    added = -4 * share * np.log(scores.predictions.numpy()[is_rare, 0]).sum()
    weighted = parts.task.losses(parts.model, batch, training=True)["labels"].numpy()
    assert weighted == pytest.approx(scores.losses["labels"].numpy() + added, 1e-5)
