"""`tf_examples.load` and the predict and export commands, on a classifier whose training data is gone."""

import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tf_examples
from tf_examples import RunError, UsageError
from tf_examples.cli.main import dispatch
from tf_examples.inference.export import largest_difference
from tf_examples.tasks.shared import image_ops

COLOURS = {"=1+1": (220, 30, 30), "grün": (30, 220, 30), "sky, blue": (30, 30, 220)}


def write_pictures(folder, count, seed):
    random = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            noise = random.integers(-30, 30, (*random.integers(20, 60, 2), 3))
            Image.fromarray((noise + colour).astype(np.uint8)).save(folder / name / f"{number}.png")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    write_pictures(root / "data", 8, 0)
    write_pictures(root / "new", 2, 1)
    settings = {"data.eval_crop": 0.8}
    flags = {"recipe": "tiny", "steps": 40, "learning_rate": 0.05, "model_dir": root / "run", "set": settings}
    tf_examples.train("resnet", data=root / "data", **flags)
    shutil.rmtree(root / "data")
    return root


@pytest.fixture
def command(capsys):
    def run(*arguments):
        assert dispatch(arguments) == 0
        return json.loads(capsys.readouterr().out)

    return run


def predictions(folder):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


def test_predict_names_the_class_of_each_picture(trained, command):
    result = command("predict", f"--model_dir={trained}/run", f"--input={trained}/new", "--output=out")
    rows = predictions("out")
    assert result["examples"] == len(rows) == 6
    assert [row["label"] for row in rows] == [Path(row["file"]).parent.name for row in rows]
    assert sum(entry["probability"] for entry in rows[0]["top"]) == pytest.approx(1, abs=1e-4)
    with Path("out/predictions.csv").open(encoding="utf-8", newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)][::2] == ["'=1+1", "grün", "sky, blue"]


@pytest.fixture(scope="module")
def classifier(trained):
    return tf_examples.load(trained / "run")


def test_a_loaded_run_gives_what_the_command_writes(trained, classifier, command):
    command("predict", f"--model_dir={trained}/run", f"--input={trained}/new", "--output=out")
    rows = predictions("out")
    files = [row["file"] for row in rows]
    assert classifier.predict(files) == rows

    without_file = [{key: value for key, value in row.items() if key != "file"} for row in rows]
    assert classifier.predict([Image.open(file) for file in files]) == without_file
    assert classifier.predict([np.asarray(Image.open(file)) for file in files]) == without_file
    assert classifier.predict([]) == []


def test_any_number_and_size_of_pictures_share_one_trace(trained, monkeypatch):
    classifier = tf_examples.load(trained / "run")
    first = classifier.predict([np.zeros((20, 30, 3), np.uint8)])
    monkeypatch.setattr(classifier, "model", None)  # a second trace would call it
    grey_and_rgba = [np.zeros((9, 9)), np.zeros((40, 17, 4), np.uint8)]
    assert [row["label"] for row in classifier.predict(grey_and_rgba)] == [first[0]["label"]] * 2


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("missing.png", "input 1: missing.png cannot be read"),
        (np.zeros((3, 20, 20)), r"input 1: .*height, width, channels.*3, 20, 20"),
        (np.full((8, 8, 3), np.nan), "input 1: .*not finite"),
        (None, "input 1: .*not an array of numbers"),
    ],
    ids=["file", "shape", "nan", "type"],
)
def test_a_bad_input_is_named_by_its_position(classifier, bad, message):
    with pytest.raises(UsageError, match=message):
        classifier.predict([np.zeros((8, 8, 3)), bad])


def test_a_bare_path_is_not_a_list_of_inputs(classifier):
    with pytest.raises(UsageError, match="takes a list"):
        classifier.predict("cat.jpg")


def test_a_callers_own_model_predicts_on_rows_like_its_own():
    def build(input_shape, num_classes):
        return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(num_classes, activation="softmax")])

    x = np.random.default_rng(0).random((24, 5))
    tf_examples.train(build, data=(x, np.arange(24) % 3), recipe="tiny", steps=1, model_dir="run")
    classifier = tf_examples.load("run")
    expected = classifier.model(x).numpy()
    for rows in (x, x.tolist()):
        answers = classifier.predict(rows)
        assert [answer["index"] for answer in answers] == expected.argmax(1).tolist()
        np.testing.assert_allclose([answer["probability"] for answer in answers], expected.max(1), atol=1e-5)
    with pytest.raises(UsageError, match=r"input 1: its shape should be \[5\], not \[4\]"):
        classifier.predict([x[0], x[0, :4]])


def test_a_model_with_several_inputs_predicts_on_dictionaries():
    def build(input_shape, num_classes):
        inputs = {name: keras.Input(shape, name=name) for name, shape in input_shape.items()}
        joined = keras.layers.Concatenate()(list(inputs.values()))
        return keras.Model(inputs, keras.layers.Dense(num_classes)(joined))

    random = np.random.default_rng(0)
    x = {"left": random.random((24, 2)), "right": random.random((24, 3))}
    tf_examples.train(build, data=(x, np.arange(24) % 3), recipe="tiny", steps=1, model_dir="run")
    classifier = tf_examples.load("run")
    rows = [{"left": left, "right": right} for left, right in zip(x["left"], x["right"], strict=True)]
    assert [answer["index"] for answer in classifier.predict(rows)] == np.argmax(classifier.model(x), 1).tolist()
    with pytest.raises(UsageError, match=r"input 1: its shape should be .*right"):
        classifier.predict([rows[0], {"left": rows[0]["left"]}])


def test_a_model_with_a_runs_weights_predicts_like_the_run(trained, command):
    inputs = f"--input={trained}/new/*/0.png"
    command("predict", f"--model_dir={trained}/run", inputs, "--output=a")
    flags = ["--model=resnet", "--recipe=tiny", "--set=data.eval_crop=0.8"]
    command("predict", *flags, f"--weights={trained}/run", inputs)
    assert predictions("predictions") == predictions("a")


def test_bad_pictures_are_named_and_earlier_predictions_stay(trained, command):
    shutil.copytree(trained / "new" / "grün", "in")
    flags = ["predict", f"--model_dir={trained}/run", "--input=in", "--output=out"]
    Path("out").mkdir()
    Path("out/predictions.jsonl").write_text('"earlier"')
    Path("in/cut.png").write_bytes(Path("in/0.png").read_bytes()[:200])
    Path("in/empty.jpg").touch()
    with pytest.raises(UsageError, match=r"(?s)cut\.png.*empty\.jpg"):
        dispatch(flags)
    assert predictions("out") == ["earlier"]
    assert command(*flags, "--set=data.skip_bad=true")["examples"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict"], "--input is missing"),
        (["predict", "--input=nowhere"], "nothing matches nowhere"),
        (["predict", "--input=.", "--output=inside"], "among the inputs"),
        (["export", "--format=onyx"], "did you mean onnx"),
    ],
)
def test_bad_flags(trained, arguments, message):
    with pytest.raises(UsageError, match=message):
        dispatch([*arguments, f"--model_dir={trained}/run"])


@pytest.mark.slow
def test_exports_give_what_predict_gives_for_raw_pictures(trained, command):
    onnxruntime = pytest.importorskip("onnxruntime")
    command("predict", f"--model_dir={trained}/run", f"--input={trained}/new", "--output=out")
    result = command("export", f"--model_dir={trained}/run", "--format=saved_model,onnx", "--output=out")
    saved = tf.saved_model.load(result["saved_model"]["path"])
    session = onnxruntime.InferenceSession(result["onnx"]["path"])
    for row in predictions("out"):
        pixels = np.asarray(Image.open(row["file"]))[None]
        wanted = [entry["probability"] for entry in sorted(row["top"], key=lambda entry: entry["index"])]
        served = saved.signatures["serving_default"](images=tf.constant(pixels))
        np.testing.assert_allclose(served["probabilities"][0], wanted, atol=1e-4)
        np.testing.assert_allclose(session.run(["probabilities"], {"images": pixels})[0][0], wanted, atol=1e-4)
    assert b"ExamplesBatchNorm" not in Path("out/saved_model/saved_model.pb").read_bytes()
    assert json.loads(Path("out/export.json").read_text())["facts"]["class_names"] == list(COLOURS)


@pytest.mark.slow
def test_a_callers_own_model_exports_on_its_own_arrays_and_replaces_only_an_export(command):
    def build(input_shape, num_classes):
        return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(num_classes, activation="softmax")])

    x = np.random.default_rng(0).random((24, 5), np.float32)
    tf_examples.train(build, data=(x, np.arange(24) % 3), recipe="tiny", model_dir="run", dtype="fp32")
    for _ in range(2):
        path = command("export", "--model_dir=run")["saved_model"]["path"]
    wanted = keras.saving.load_model("run/model.keras")(x)
    saved = tf.saved_model.load(path)
    np.testing.assert_allclose(saved.serve(x)["probabilities"], wanted, atol=1e-6)
    Path(path, "saved_model.pb").unlink()
    with pytest.raises(UsageError, match="not an earlier export"):
        dispatch(["export", "--model_dir=run"])
    assert Path(path, "variables").exists()


@pytest.mark.parametrize("wrong", [{"y": np.array([1.0, 2.1])}, {"y": np.array([1.0, np.nan])}, {"y": np.ones(3)}, {}])
def test_the_check_refuses_other_outputs(wrong):
    with pytest.raises(RunError, match="`y`"):
        largest_difference({"y": np.array([1.0, 2.0])}, wrong, "model.onnx")


@pytest.mark.parametrize(("method", "antialias"), [("bilinear", False), ("bilinear", True), ("bicubic", True)])
def test_the_portable_resize_is_tensorflows(method, antialias):
    random = np.random.default_rng(0)
    for height, width, size in random.integers(1, 70, (12, 3)).tolist():
        images = tf.constant(random.integers(0, 256, (2, height, width, 3), np.uint8))
        found = image_ops.portable_resize(images, size, size, antialias, method)
        np.testing.assert_allclose(found, image_ops.resize(images, size, antialias, method), atol=0.02)
