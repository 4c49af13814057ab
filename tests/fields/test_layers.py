"""The encodings, and tiny-cuda-nn's JSON."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy.special import sph_harm_y

import tf_examples
from tf_examples.models import FrequencyEncoding, FusedMLP, HashGrid, IdentityEncoding, SphericalHarmonics, create_model

SAMPLE = """{
    "loss": {"otype": "RelativeL2"},  // as in tiny-cuda-nn's own files
    "encoding": {"otype": "HashGrid", "n_levels": 16, "n_features_per_level": 2, "log2_hashmap_size": 15,
                 "base_resolution": 16, "per_level_scale": 1.5},
    "network": {"otype": "FullyFusedMLP", "activation": "ReLU", "output_activation": "None", "n_neurons": 64,
                "n_hidden_layers": 2}
}"""


def test_spherical_harmonics_match_scipy():
    polar, azimuth = np.random.default_rng(0).uniform(0, 3, (2, 20))
    vectors = np.stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)], -1)
    waves = [(m, sph_harm_y(n, abs(m), polar, azimuth)) for n in range(8) for m in range(-n, n + 1)]
    expected = [(wave.imag if m < 0 else wave.real) * (2**0.5 if m else 1) for m, wave in waves]
    np.testing.assert_allclose(SphericalHarmonics(8)((vectors + 1) / 2), np.transpose(expected), atol=1e-5)


def test_frequencies_and_identity():
    x = np.random.default_rng(0).random((5, 2), np.float32)
    expected = [f(2.0**k * np.pi * column.astype(float)) for column in x.T for k in range(12) for f in (np.sin, np.cos)]
    np.testing.assert_allclose(FrequencyEncoding()(x), np.transpose(expected), atol=1e-5)
    np.testing.assert_allclose(IdentityEncoding(2, -1)(x), 2 * x - 1, atol=1e-6)


def test_the_layers_save_inside_anyones_model_on_any_leading_axes():
    points = keras.Input([4, 3])
    encodings = [HashGrid(2, 4, 8), FrequencyEncoding(2), SphericalHarmonics(2), IdentityEncoding(3)]
    joined = keras.layers.Concatenate()([encoding(points) for encoding in encodings])
    model = keras.Model(points, FusedMLP(5, 32, 3, "SiLU", "Sigmoid")(joined))
    x = np.random.default_rng(0).random((2, 4, 3), np.float32)
    model.save("model.keras")
    np.testing.assert_allclose(tf_examples.accelerate(keras.saving.load_model("model.keras"))(x), model(x), atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tiny_cuda_nns_sample_config(encoding):
    Path("config.json").write_text(SAMPLE, encoding)
    assert create_model("fused_mlp", config="config.json").count_params() == 708_368 + 33 * 64 + 64 * 64 + 64 * 3


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"network": {"n_neurons": 48}}, "width should be one of"),
        ({"network": {"activation": "Swish"}}, "unknown activation"),
        ({"network": {"neurons": 16}}, "network.neurons is not supported"),
        ({"encoding": {"otype": "OneBlob"}}, "encoding.otype=OneBlob"),
        ({"encoding": {"otype": "Grid", "n_levels": 2, "n_features": 4}}, "replaces n_levels"),
        ({"encoding": {"otype": "DenseGrid"}}, "more than the limit"),
        ([], "should hold a JSON object"),
    ],
)
def test_bad_configs_are_named(config, words):
    Path("config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=words):
        create_model("fused_mlp", config="config.json")
