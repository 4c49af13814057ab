"""Segmenters and detectors that start from a classifier."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
import yaml
from support import distance, downloaded

import tf_examples
from tf_examples.config.options import Options
from tf_examples.errors import UsageError
from tf_examples.jobs import run_export
from tf_examples.models import create_model, load_report
from tf_examples.models.convert.resnet import fill_resnet
from tf_examples.models.weights import WeightsError

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.exhaustive

IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)).astype(np.float32)
SMALL = {
    "unet2d": {"width": 2},
    "segnet": {"width": 2},
    "unet_industrial": {"width": 2, "down": [4, 4], "bottom": 4, "local_contrast": 3},
    "ssd": {"extras": [[4, 8, 2]], "strides": [8, 16], "sizes": [8, 16, 32], "widest_ratios": [2, 2]},
    "retinanet": {"top_level": 6, "pyramid_width": 4, "head_depth": 0},
    "efficientdet": {"top_level": 5, "pyramid_width": 4, "head_depth": 0, "repeats": 1},
    "mask_rcnn": {"pyramid_width": 4, "box_width": 4, "mask_width": 4, "mask_depth": 1},
}


def hub_resnet(folder, depths=(1, 1, 1, 1)):
    """A narrow ResNet with random weights and its own pixel statistics, as transformers would save it."""
    folder = Path(folder)
    folder.mkdir()
    rng = np.random.default_rng(0)
    tensors = {}

    class Writer:
        def __contains__(self, name):
            return name.startswith("resnet.")

        def assign(self, variable, name, convert=None):
            tensors[name] = rng.normal(0, 0.2, variable.shape).astype(np.float32).transpose(3, 2, 0, 1).copy()

        def fill(self, layer, prefix):
            if isinstance(layer, keras.layers.Conv2D):
                return self.assign(layer.kernel, f"{prefix}.weight")
            for name in ("weight", "bias", "running_mean", "running_var"):
                tensors[f"{prefix}.{name}"] = rng.uniform(0.5, 1, layer.gamma.shape).astype(np.float32)

    fill_resnet(create_model("resnet", depths=depths, bottleneck=False, width=4, features_only=True), Writer())
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    size = {"layer_type": "basic", "depths": depths, "embedding_size": 4, "hidden_sizes": [4, 8, 16, 32]}
    (folder / "config.json").write_text(json.dumps({"model_type": "resnet", **size}))
    pixels = {"size": 64, "image_mean": [0.4] * 3, "image_std": [0.2] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return str(folder)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return hub_resnet(tmp_path_factory.mktemp("hub") / "resnet")


def features_of(model, images, layer="stage2_block1_out"):
    return keras.Model(model.get_layer("images").output, model.get_layer(layer).output)(images)


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[] if name in ("unet2d", "ssd") else [exhaustive]) for name in SMALL]
)
def test_the_backbone_gives_the_classifiers_features_of_a_grey_picture(family, checkpoint):
    grey = IMAGES[..., :1]
    expected = features_of(create_model("resnet", weights=checkpoint, features_only=True), grey.repeat(3, -1))
    options = {"num_classes": 3, "input_shape": (64, 64, 1), **SMALL[family]}
    model = create_model(family, weights=checkpoint, name="mine", **options)
    np.testing.assert_allclose(features_of(model, grey), expected, rtol=1e-3, atol=1e-3)
    report = load_report(model)
    assert all(name.startswith(("head_", "logits")) for name in report.new_layers)
    assert report.arguments["mean"] == pytest.approx([102] * 3)

    # The report is enough to build it again, here without its head and for four channels.
    model.save_weights("own.weights.h5")
    options |= {**report.arguments, "input_shape": (64, 64, 4), "include_top": False}
    if family == "unet_industrial":
        options["input_shape"] = (64, 64, 1)  # its contrast channels are not fitted
    headless = create_model(family, weights="own.weights.h5", **options)
    inputs = grey.repeat(options["input_shape"][-1], -1)
    np.testing.assert_allclose(features_of(headless, inputs), expected, rtol=1e-3, atol=1e-3)
    assert not any(layer.name.endswith("logits") for layer in headless.layers)
    if isinstance(headless.output, dict):
        assert headless(inputs)["stride8"].shape[1:3] == (8, 8)


def test_what_cannot_be_an_encoder_is_refused_by_name(checkpoint):
    with pytest.raises(WeightsError, match=r"unet3d cannot start from a resnet.*three axes"):
        create_model("unet3d", weights=checkpoint)
    with pytest.raises(WeightsError, match="backbone='resnet50'"):
        create_model("retinanet", weights=checkpoint, backbone="resnet50")
    with pytest.raises(ValueError, match="features at stride 64"):
        create_model("unet2d", weights=checkpoint, levels=6)
    with pytest.raises(ValueError, match="mean needs a backbone"):
        create_model("unet2d", mean=[0.5])
    Path("bert").mkdir()
    Path("bert/config.json").write_text('{"model_type": "bert"}')
    Path("bert/model.safetensors").touch()
    with pytest.raises(WeightsError, match="model_type=bert, which cannot be the encoder of segnet"):
        create_model("segnet", weights="bert")


@exhaustive
@pytest.mark.parametrize(
    ("backbone", "arguments"),
    [("vgg16", {"width": 2}), ("mobilenet_v2", {}), ("densenet121", {}), ("efficientnet_b0", {}), ("resnext50", {})],
)
def test_any_convolutional_classifier_serves_at_odd_sizes(backbone, arguments):
    options = {"backbone": backbone, "backbone_arguments": arguments, "input_shape": (75, 90, 3)}
    with keras.StatelessScope(initialize_variables=False):
        assert create_model("unet2d", padded=True, **options).output.shape == (None, 75, 90, 2)
        assert create_model("ssd", **SMALL["ssd"], **options).output["deltas"].shape[-1] == 4


def finetune(family, weights, **flags):
    settings = {f"model.{key}": value for key, value in SMALL[family].items()}
    settings |= {"unfreeze": {"at": 1, "unit": "steps"}, "schedule": {"name": "constant", "warmup_steps": 0}}
    if "unet" in family or family == "segnet":
        settings["data.patch"] = [32, 32]
    else:
        settings |= {"data.size": [64, 64], "data.synthetic_examples": 10, "selection.candidates": 20}
        settings |= {"regions.samples": 8, "selection.proposals": 16}
    flags = {"recipe": "finetune", "batch_size": 4, "weights": weights, **flags}
    return tf_examples.train(family, data="synthetic", set=settings, **flags)


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[] if name == "segnet" else [exhaustive]) for name in SMALL]
)
@pytest.mark.exhaustive
def test_a_run_goes_on_and_serves_once_its_checkpoint_is_gone(family):
    weights = hub_resnet("resnet", depths=(2, 2, 2, 2) if family == "retinanet" else (1, 1, 1, 1))
    whole = finetune(family, weights, steps=3, model_dir="whole")
    finetune(family, weights, steps=2, model_dir="run")
    shutil.rmtree(weights)

    finetune(family, weights, steps=3, model_dir="run")
    assert distance("whole", "run") == 0
    assert tf_examples.evaluate(model_dir="run")["metrics"] == pytest.approx(whole["metrics"], abs=1e-5)
    assert len(tf_examples.load("run").predict([IMAGES[0].astype(np.uint8)])) == 1
    stored = yaml.safe_load(Path("run/config.yaml").read_text())["model"]
    assert (stored["weights"], stored["mean"]) == (weights, pytest.approx([102] * 3))

    # As --weights, the run decides the size.
    again = create_model(family, weights="run", input_shape=whole.model.inputs[0].shape[1:], num_classes=7)
    np.testing.assert_array_equal(again.get_layer("stem_conv").kernel, whole.model.get_layer("stem_conv").kernel)
    assert all(name.endswith("logits") for name in load_report(again).new_layers)


@exhaustive
@pytest.mark.parametrize("family", SMALL)
@pytest.mark.parametrize("recipe", ["finetune", "quick", "reference"])
def test_the_backbone_follows_a_real_checkpoint_under_any_recipe(family, recipe):
    weights = "timm/resnet18.a1_in1k"
    downloaded(weights)
    flags = {} if recipe == "finetune" else {"weights": weights}
    model = tf_examples.train(family, data="synthetic", recipe=recipe, dry_run=True, **flags)["recipe"]["model"]
    assert model["backbone"] == "resnet18" and model.get("backbone_arguments") is None


def test_a_backbone_that_the_user_chose_is_not_replaced(checkpoint):
    with pytest.raises(UsageError, match="backbone='resnet34'"):
        tf_examples.train(
            "ssd", data="synthetic", recipe="tiny", weights=checkpoint, set={"model.backbone": "resnet34"}
        )


@exhaustive
@pytest.mark.parametrize("family", ["unet2d", "retinanet"])
def test_a_run_exports_once_its_checkpoint_is_gone(family):
    finetune(family, hub_resnet("resnet"), steps=2, model_dir="run")
    shutil.rmtree("resnet")
    assert run_export(Options(model_dir="run"), ["onnx"])["onnx"]["largest_difference"] < 0.05
