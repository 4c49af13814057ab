"""The families outside vision and language as a Keras library, and loading every family in a fresh process."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from applications import pictures, randomise
from forward import outputs_of_model
from support import environment

from tf_examples.config.families import family_named, public_families
from tf_examples.config.options import Options
from tf_examples.jobs import create_trainer
from tf_examples.models import CycleGAN, create_model

# It imports the package alone, and before Keras.
LOADER = """
import sys, tf_examples
assert "keras" not in sys.modules
import numpy as np
from forward import outputs_of
for folder in sys.argv[1:]:
    np.savez(f"{folder}/outputs.npz", *outputs_of(folder))
"""
SMALL_CYCLEGAN = {"width": 2, "blocks": 1, "halvings": 1, "pool_size": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "families",
    [
        pytest.param(["googlenet"], id="one"),
        pytest.param([family.name for family in public_families()], id="all", marks=pytest.mark.exhaustive),
    ],
)
def test_saved_models_load_in_a_fresh_process(families):
    expected = {}
    for name in families:
        with create_trainer(Options(model=name, recipe="tiny", dataset="synthetic")) as trainer:
            Path(name).mkdir()
            trainer.model.save(f"{name}/model.keras")
            expected[name] = outputs_of_model(trainer.model)
    subprocess.run([sys.executable, "-c", LOADER, *expected], env=environment(), check=True)
    for name, outputs in expected.items():
        for found, output in zip(np.load(f"{name}/outputs.npz").values(), outputs, strict=True):
            np.testing.assert_allclose(found, output, atol=1e-3 * np.abs(output).max(initial=1), err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["wide_deep", "fused_mlp", "mlpf"])
def test_a_model_without_its_head_has_the_stored_weights(family):
    arguments = dict(family_named(family).recipe("tiny")["model"])
    preset = arguments.pop("name")
    whole = randomise(create_model(preset, **arguments))
    whole.save("whole.keras")
    features = create_model(preset, weights="whole.keras", include_top=False, name="part", **arguments)
    assert features.name == "part" and 0 < features.count_params() < whole.count_params()
    stored = {weight.numpy().tobytes() for weight in whole.weights}
    assert all(weight.numpy().tobytes() in stored for weight in features.weights)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_cyclegan_takes_another_size_and_other_channels_with_its_weights():
    stored = randomise(CycleGAN(input_shape=(8, 8, 3), **SMALL_CYCLEGAN))
    stored.save_weights("stored.weights.h5")
    x = pictures(12)
    expected = stored.get_layer("to_b")(x).numpy()
    larger = CycleGAN("stored.weights.h5", input_shape=(12, 12, 3), **SMALL_CYCLEGAN)
    np.testing.assert_array_equal(larger({"a": x, "b": x})["fake_b"], expected)
    wider = CycleGAN("stored.weights.h5", input_shape=(12, 12, 4), **SMALL_CYCLEGAN)
    repeated = [0, 1, 2, 0]
    np.testing.assert_allclose(wider.get_layer("to_b")(x[..., repeated]), expected[..., repeated], atol=0.05)
    grey = CycleGAN("stored.weights.h5", input_shape=(12, 12, 1), **SMALL_CYCLEGAN)
    assert grey.get_layer("to_b")(x[..., :1]).shape == (2, 12, 12, 1)
