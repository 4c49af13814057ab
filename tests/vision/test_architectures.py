"""Each architecture against an outside measure, and loading other people's weights."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from applications import application, pictures, randomise, save_as_keras_2
from pictures import class_folders
from safetensors.numpy import load_file, save_file
from support import downloaded, sample, saved_state

import tf_examples
from tf_examples import UsageError
from tf_examples.models import ResNet18, ResNet50, ViTB16, create_model
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.layers.convolution import IMAGENET_MEAN, IMAGENET_STD, GroupedConv2D
from tf_examples.models.weights import WeightsError


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        # torchvision's figures.
        ("resnext50", {}, 25_028_904),
        ("resnext101", {}, 44_177_704),
        ("densenet161", {}, 28_681_000),
        ("vgg16", {}, 138_357_544),
        ("efficientnet_b3", {}, 12_233_232),
        ("vit_b32", {}, 88_224_232),
        # The sum over Table 1 of the paper, without and with the two auxiliary heads.
        ("googlenet", {}, 6_998_552),
        ("googlenet", {"auxiliary_weight": 0.3}, 13_378_280),
        # NVIDIA's figure.
        ("unet_industrial", {"width": 64, "down": (128, 256, 512), "bottom": 1024, "narrowing": 1}, 36_950_273),
    ],
)
def test_published_parameter_counts(name, options, count):
    with keras.StatelessScope(initialize_variables=False):
        assert sum(np.prod(weight.shape) for weight in create_model(name, **options).trainable_weights) == count


def test_the_original_unet_turns_572_pixels_into_388():
    with keras.StatelessScope(initialize_variables=False):
        model = create_model("unet2d")
    assert model.get_layer("border").output.shape == (None, 572, 572, 1) and model.output_shape == (None, 388, 388, 2)
    assert model.get_layer("bottom_2").output.shape == (None, 28, 28, 1024)


@pytest.mark.parametrize(("channels", "groups"), [(128, 32), (24, 3), (128, 2)])
def test_grouped_convolution_is_tensorflows(channels, groups):
    x = pictures(5)[..., :1] * np.random.default_rng(0).normal(size=channels).astype("f")
    layer = GroupedConv2D(channels, 3, groups=groups)
    np.testing.assert_allclose(layer(x), tf.nn.conv2d(x, layer.kernel, 1, "VALID"), rtol=1e-4, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs", "mean", "std"),
    [("densenet121", "DenseNet121", IMAGENET_MEAN, IMAGENET_STD), ("mobilenet_v2", "MobileNetV2", 127.5, 127.5)],
)
def test_keras_applications_files_give_their_logits(ours, theirs, mean, std):
    peer = application(theirs, input_shape=(64, 64, 3), classifier_activation=None)
    x = pictures(64)
    expected = peer((x - mean) / std).numpy()
    peer.save_weights("new.weights.h5")
    for path in ("new.weights.h5", save_as_keras_2(peer, "old.h5")):
        np.testing.assert_allclose(create_model(ours, weights=path)(x), expected, atol=1e-4 * np.abs(expected).max())
    assert load_report(create_model(ours, weights="old.h5", num_classes=3)).new_layers == ("logits",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "name", "std"),
    [(ResNet50, "microsoft/resnet-50", IMAGENET_STD), (ViTB16, "google/vit-base-patch16-224", 127.5)],
)
@pytest.mark.exhaustive
def test_hub_checkpoints_give_the_logits_of_transformers(build, name, std):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    x = pictures(224)
    peer = transformers.AutoModelForImageClassification.from_pretrained(downloaded(name))
    scaled = ((x - (IMAGENET_MEAN if build is ResNet50 else 127.5)) / std).astype(np.float32)
    expected = peer(torch.from_numpy(scaled).permute(0, 3, 1, 2)).logits.detach()
    np.testing.assert_allclose(build(weights=name)(x), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least", "most"), [("microsoft/resnet-50", 189, 193), ("timm/resnet50.a1_in1k", 186, 200)]
)
@pytest.mark.exhaustive
def test_real_pictures_are_classified_as_in_pytorch(name, least, most):
    data = sample("imagenet-sample")
    downloaded(name)
    result = tf_examples.evaluate("resnet50", weights=name, data=data, labels=data / "wnid_to_index.txt", batch_size=20)
    assert result["examples"] == 200 and least <= round(200 * result["metrics"]["accuracy"]) <= most


def timm_folder(width=4, **changes):
    """A narrow ResNet-18 under timm's names."""
    random = np.random.default_rng(0)
    tensors = {"fc.weight": np.ones((5, 8 * width)), "fc.bias": np.ones(5)}

    def add(conv, bn, *shape):
        tensors[f"{conv}.weight"] = random.normal(0, 0.2, shape)
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{bn}.{part}"] = random.uniform(0.5, 1, shape[0])

    add("conv1", "bn1", width, 3, 7, 7)
    for stage, block, part in np.ndindex(4, 2, 2):
        name = f"layer{stage + 1}.{block}"
        outputs = width * 2**stage
        widens = stage > 0 and block == 0 and part == 0
        add(f"{name}.conv{part + 1}", f"{name}.bn{part + 1}", outputs, outputs // 2 if widens else outputs, 3, 3)
        if widens:
            add(f"{name}.downsample.0", f"{name}.downsample.1", outputs, outputs // 2, 1, 1)
    Path("hub").mkdir(exist_ok=True)
    save_file(
        {name: value for name, value in (tensors | changes).items() if value is not None}, "hub/model.safetensors"
    )
    own = {"mean": [0.5] * 3, "std": [0.1] * 3, "input_size": [3, 40, 40], "crop_pct": 0.9, "interpolation": "bicubic"}
    Path("hub/config.json").write_text(json.dumps({"num_classes": 5, "pretrained_cfg": own}))
    return "hub"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"layer2.1.bn1.bias": None}, "lacks the tensor layer2.1.bn1.bias"),
        ({"layer2.2.conv1.weight": np.ones(1)}, "1 unused tensor"),
        ({"bn1.weight": np.ones(5)}, r"bn1.weight is \(5,\)"),
    ],
)
def test_any_missing_unused_or_misshapen_tensor_is_an_error(changes, words):
    with pytest.raises(WeightsError, match=words):
        ResNet18(weights=timm_folder(**changes), width=4)


def test_a_pickle_is_never_loaded():
    Path(timm_folder(), "model.safetensors").rename("hub/pytorch_model.bin")
    with pytest.raises(WeightsError, match="pickled weights are never loaded"):
        ResNet18(weights="hub")


@pytest.mark.slow
def test_fine_tuning_keeps_a_frozen_backbone_and_the_checkpoints_preprocessing(capsys):
    settings = {"model.width": 4, "data.eval_crop": 0.8}
    flags = {"recipe": "tiny", "data": class_folders("data"), "weights": timm_folder()}
    with pytest.raises(UsageError, match="nothing that fits logits"):
        tf_examples.evaluate("resnet18", **flags, set=settings)
    trained = tf_examples.train("resnet18", **flags, set=settings | {"freeze": ["backbone"]}, model_dir="run")
    assert "and so new: logits" in capsys.readouterr().err
    state = saved_state("run")
    stored = load_file("hub/model.safetensors")
    np.testing.assert_allclose(state["model/0"], stored["conv1.weight"].transpose(2, 3, 1, 0), rtol=1e-6)
    np.testing.assert_allclose(state["model/3"], stored["bn1.running_mean"], rtol=1e-6)
    config = Path("run/config.yaml").read_text()
    assert all(line in config for line in ("interpolation: bicubic", "eval_crop: 0.8", "image_size: 16", "- 25.5"))
    Path("hub").rename("gone")
    assert tf_examples.evaluate(model_dir="run")["metrics"] == pytest.approx(trained["metrics"], rel=1e-4)


def test_vit_positions_follow_the_image_size():
    small = {"patch": 4, "width": 8, "depth": 1, "heads": 2}
    model = randomise(ViTB16(input_shape=(16, 16, 3), **small))
    model.save_weights("model.weights.h5")
    stored = model.get_layer("positions").positions.numpy()
    resized = ViTB16(weights="model.weights.h5", input_shape=(24, 24, 3), **small).get_layer("positions").positions
    expected = tf.image.resize(stored[0, 1:].reshape(4, 4, 8), [6, 6], "bicubic", antialias=True)
    np.testing.assert_allclose(resized[0], np.r_[stored[0, :1], np.reshape(expected, (36, 8))], atol=1e-5)
