"""Image checkpoints give what transformers gave, or are refused. make_vision_checkpoints.py makes them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pictures import class_folders
from safetensors.numpy import load_file
from scipy.special import expit, softmax

import tf_examples
from tf_examples.config.options import Options
from tf_examples.jobs import run_export
from tf_examples.models import checkpoint_info, classifier_from_checkpoint, create_model
from tf_examples.models.convert.architecture import classifier_architecture
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.convert.preprocessing import preprocessing
from tf_examples.models.weights import WeightsError

FOLDER = Path(__file__).parent / "checkpoints"
PROCESSOR = "preprocessor_config.json"


def recorded(name):
    return load_file(FOLDER / f"{name}.safetensors")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


def edited(name, file, changes):
    folder = shutil.copytree(FOLDER / name, Path("edited"))
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet-basic", "resnet-bottleneck", "vit-classification"])
def test_logits(name):
    theirs = recorded(name)
    model = create_model(name.partition("-")[0], weights=FOLDER / name)
    assert_close(model(checkpoint_info(model).preprocess(theirs["pictures"])), theirs["logits"])
    assert load_report(model).new_layers == ()


@pytest.mark.slow
def test_features():
    theirs = recorded("resnet-features")
    model = classifier_from_checkpoint(FOLDER / "resnet-features", include_top=False)
    assert_close(model(np.float32(theirs["pictures"])), theirs["last_hidden_state"].transpose(0, 2, 3, 1))

    theirs = recorded("vit-features")
    pictures = np.float32(theirs["pictures"])
    grid = classifier_from_checkpoint(FOLDER / "vit-features", include_top=False)
    assert_close(np.reshape(grid(pictures), (2, 4, 8)), theirs["last_hidden_state"][:, 1:])
    token = classifier_from_checkpoint(FOLDER / "vit-features", include_top=False, pooling="token")
    assert_close(token(pictures), theirs["last_hidden_state"][:, 0])


@pytest.mark.slow
def test_the_kind_of_head_decides_what_a_prediction_is():
    def predict(name):
        theirs = recorded(name)
        return tf_examples.load(FOLDER / name).predict(list(theirs["pictures"]))[0], theirs["logits"][0]

    answer, logits = predict("vit-classification")
    assert answer["label"] == ["cat", "dog", "eel"][logits.argmax()]
    assert answer["probability"] == pytest.approx(softmax(logits).max(), abs=1e-4)
    answer, logits = predict("resnet-basic")
    assert [row["probability"] for row in answer["top"]] == pytest.approx(np.sort(expit(logits))[::-1], abs=1e-4)
    answer, logits = predict("resnet-bottleneck")
    assert answer == {"prediction": pytest.approx(logits[0], rel=1e-4)}


@pytest.mark.slow
def test_a_family_trains_at_the_checkpoints_size_and_a_preset_refuses_it():
    flags = {"recipe": "tiny", "steps": 1, "data": class_folders("data"), "weights": str(FOLDER / "resnet-bottleneck")}
    with pytest.raises(tf_examples.UsageError, match=r"has .*depths=\[1, 1\]"):
        tf_examples.train("resnet18", **flags)
    trained = tf_examples.train("resnet", **flags, model_dir="run").model
    pictures = np.float32(recorded("resnet-basic")["pictures"])
    np.testing.assert_allclose(create_model("resnet", weights="run")(pictures), trained(pictures), atol=1e-5)
    assert checkpoint_info("run").class_names == sorted(path.name for path in Path("data").iterdir())

    embedding = tf_examples.load("run", task="features").predict(list(pictures))[0]["embedding"]
    kernel, bias = trained.get_layer("logits").get_weights()
    np.testing.assert_allclose(embedding @ kernel + bias, trained(pictures)[0], atol=1e-4)

    # A run of an earlier release lacks some of the arguments that its checkpoint decided, and still resumes.
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("  groups: 1\n", ""))
    assert "groups" not in config.read_text()
    assert tf_examples.train("resnet", **flags, model_dir="run")["step"] == 1


@pytest.mark.slow
def test_a_checkpoint_without_a_head_gives_embeddings_and_exports_them():
    theirs = recorded("vit-features")
    answers = tf_examples.load(FOLDER / "vit-features").predict(list(theirs["pictures"]))
    assert_close([answer["embedding"] for answer in answers], theirs["last_hidden_state"][:, 0])
    run_export(Options(model="vit", task="features", weights=str(FOLDER / "vit-features")), ["onnx"], "export")
    onnxruntime = pytest.importorskip("onnxruntime")
    (exported,) = onnxruntime.InferenceSession("export/model.onnx").run(["embedding"], {"images": theirs["pictures"]})
    np.testing.assert_allclose(exported, theirs["last_hidden_state"][:, 0], atol=1e-3)


def test_the_callers_mean_and_std_replace_the_checkpoints():
    theirs = recorded("resnet-bottleneck")
    model = create_model("resnet", weights=FOLDER / "resnet-bottleneck", mean=[0.2, 0.4, 0.6], std=[0.3, 0.2, 0.1])
    assert_close(model(np.float32(theirs["pictures"] / 255)), theirs["logits"])


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("resnet-basic", "config.json", "hidden_act", "silu"),
        ("resnet-basic", "config.json", "hidden_sizes", [2, 6]),
        ("resnet-basic", "config.json", "problem_type", "ranking"),
        ("resnet-basic", "config.json", "anti_aliasing", True),
        ("vit-features", "config.json", "hidden_act", "mish"),
        ("vit-features", "config.json", "pooler_act", "relu"),
        ("vit-features", "config.json", "pooler_output_size", 4),
        ("vit-features", "config.json", "image_size", [8, 32]),
        ("vit-features", "config.json", "patch_size", [4, 8]),
        ("vit-features", "config.json", "architectures", ["ViTForMaskedImageModeling"]),
        ("vit-features", PROCESSOR, "resample", 0),
        ("vit-features", PROCESSOR, "do_resize", False),
        ("vit-features", PROCESSOR, "do_center_crop", True),
        ("vit-features", PROCESSOR, "do_flip_channel_order", True),
        ("vit-features", PROCESSOR, "size", {"height": 16, "width": 32}),
        ("vit-features", PROCESSOR, "image_processor_type", "CLIPImageProcessor"),
    ],
)
def test_a_setting_that_is_not_supported_is_refused_by_name(name, file, key, value):
    with pytest.raises(WeightsError, match=key):
        classifier_from_checkpoint(edited(name, file, {key: value}))


TIMM_INPUT = {"mean": [0.5], "std": [0.5], "input_size": [3, 8, 8], "crop_pct": 0.9, "interpolation": "bicubic"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("architecture", "resnetblur50"),
        ("global_pool", "max"),
        ("model_args", {"output_stride": 8}),
        ("crop_mode", "border"),
        ("interpolation", "lanczos"),
        ("input_size", [3, 8, 16]),
    ],
)
def test_so_is_one_of_timm(key, value):
    config = {"architecture": "resnet18", "pretrained_cfg": dict(TIMM_INPUT)}
    section = config if key in ("architecture", "global_pool", "model_args") else config["pretrained_cfg"]
    section[key] = value
    Path("config.json").write_text(json.dumps(config))
    with pytest.raises(WeightsError, match=key):
        classifier_architecture(".")


@pytest.mark.parametrize(("side", "stretches"), [(224, False), (384, True)])
def test_resnets_processor_stops_cropping_at_384_pixels(side, stretches):
    stated = preprocessing(edited("resnet-basic", PROCESSOR, {"size": {"shortest_edge": side}, "crop_pct": 0.9}))
    assert (stated["eval_stretch"], stated["eval_crop"]) == (stretches, 1 if stretches else 0.9)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [("vit", {"heads": 2}, "heads=4"), ("vit_b16", {}, "width=8"), ("resnet", {}, "load it as vit")],
)
def test_an_argument_a_preset_or_a_family_that_disagrees_is_refused(model, options, words):
    with pytest.raises(WeightsError, match=words):
        create_model(model, weights=FOLDER / "vit-classification", **options)
