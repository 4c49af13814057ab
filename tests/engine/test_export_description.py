"""An export describes itself, and the scripts on its page run without this package."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from pictures import encoded, put
from PIL import Image
from support import run

import tf_examples
from tf_examples.cli.main import dispatch
from tf_examples.inference.description import describe_function, write_page

ODD_NAMES = ['```"); exit(3) # {show}', "<b>äpfel | *x*"]
WITHOUT_THE_PACKAGE = "import sys; sys.modules['tf_examples'] = None\n"


@pytest.fixture
def onnxruntime():
    pytest.importorskip("tf2onnx")
    return pytest.importorskip("onnxruntime")


def scripts_of(page):
    return re.findall(r"^```python\n(.*?)^```$", Path(page).read_text(), re.DOTALL | re.MULTILINE)


def printed_by(script, folder="run/export"):
    job = run([sys.executable, "-c", WITHOUT_THE_PACKAGE + script], cwd=folder)
    assert job.wait() == 0, job.stderr
    return job.stdout.strip()


def picture_in(folder):
    path = Path(folder, "picture.jpg")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)).resize((70, 50)).save(path)
    return path


def exported(family, task=None):
    tf_examples.train(family, task=task, recipe="tiny", data="synthetic", steps=1, model_dir="run")
    assert dispatch(["export", "--model_dir=run", "--format=onnx"]) == 0
    return tf_examples.load("run"), *scripts_of("run/export/README.md")


@pytest.mark.slow
def test_a_classifiers_files_each_run_alone_and_keep_odd_class_names_and_a_users_readme(onnxruntime):
    for name, colour in zip(ODD_NAMES, [(250, 0, 0), (0, 0, 250)], strict=True):
        for number in range(4):
            put(Path("photos", name, f"{number}.jpg"), encoded(colour, size=(12 + number, 10)))
    tf_examples.train("cifar_cnn", recipe="tiny", data="photos", steps=1, batch_size=4, model_dir="run")
    put(Path("out/README.md"), b"My notes")
    assert dispatch(["export", "--model_dir=run", "--format=onnx,saved_model", "--output=out"]) == 0
    assert Path("out/README.md").read_text() == "My notes"
    listed = re.search(r"^```json\n(.*)\n```$", Path("out/export.md").read_text(), re.MULTILINE)[1]
    stored = onnxruntime.InferenceSession("out/model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(listed) == json.loads(stored["class_names"]) == sorted(ODD_NAMES)
    assert json.loads(stored["description"]) == json.loads(Path("out/export.json").read_text())

    Path("out/export.json").unlink()
    (wanted,) = tf_examples.load("run").predict([picture_in("out")])
    onnx_script, tensorflow_script = scripts_of("out/export.md")
    for script in ("sys.modules['tensorflow'] = None\n" + onnx_script, tensorflow_script):
        label, probability = printed_by(script, "out").rsplit(" ", 1)
        assert (label, float(probability)) == (wanted["label"], pytest.approx(wanted["probability"], abs=1e-3))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_text_models_script_tokenizes_as_predict_does_and_outputs_are_in_the_listed_order(onnxruntime):
    predictor, script = exported("distilbert", "question_answering")
    outputs = [output.name for output in onnxruntime.InferenceSession("run/export/model.onnx").get_outputs()]
    assert (
        outputs == json.loads(Path("run/export/export.json").read_text())["outputs"] == ["start_logits", "end_logits"]
    )
    joined = predictor.tokenizer.join(*predictor.tokenizer.encode(["Who sleeps?", "The cat sleeps."]))
    printed = printed_by(script + "print([inputs[0][0].tolist(), inputs[2][0].tolist()])")
    assert json.loads(printed.splitlines()[-1]) == [joined.token_ids, joined.token_types]


@pytest.mark.exhaustive
def test_a_detectors_outputs_are_boxes_scores_and_classes(onnxruntime):
    _, script = exported("retinanet")
    picture_in("run/export")
    printed = printed_by(script + "print([each.name for each in session.get_outputs()])")
    assert printed.splitlines()[-1] == "['boxes', 'scores', 'classes']"


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("cifar_cnn", "features"),
        ("unet2d", None),
        ("unet3d", None),
        ("cyclegan", None),
        ("fused_mlp", None),
        ("mlpf", None),
        ("wide_deep", "classification"),
        ("fused_mlp", "regression"),
        ("bert", "classification"),
        ("bert", "token_classification"),
        ("bert", "pretraining"),
        ("bert", "features"),
        ("gpt2", None),
        ("t5", None),
    ],
)
def test_each_task_explains_every_input_and_output_and_its_script_fits_its_function(family, task, monkeypatch, capsys):
    trained_task = "classification" if task == "features" else task
    tf_examples.train(family, task=trained_task, recipe="tiny", data="synthetic", steps=1, model_dir="run")
    predictor = tf_examples.load("run", task=task)
    serving, guide = predictor.serving(), predictor.guide()
    serve = tf.function(serving.function, input_signature=serving.signature, autograph=False)
    example = [tf.constant(value, spec.dtype) for value, spec in zip(serving.example, serving.signature, strict=True)]
    description = describe_function(serving, guide, tf.nest.map_structure(np.asarray, serve(*example)))
    assert all(each["meaning"] for each in [*description["inputs"], *description["output_details"].values()])

    monkeypatch.chdir("run")  # which has the tokenizer
    write_page(Path(), description, serving, guide, ["saved_model"])
    picture_in(".")
    (script,) = scripts_of("README.md")
    after_loading = script.replace('tf.saved_model.load("saved_model")', "loaded")
    put(Path("saved_model/assets.extra/export.json"), json.dumps(description).encode())
    capsys.readouterr()
    exec(after_loading, {"loaded": type("Loaded", (), {"serve": staticmethod(serve)})})
    assert capsys.readouterr().out or Path("to_b.png").exists()
