"""Fitting one image, and drawing it again."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tf_examples
from tf_examples.cli.main import dispatch

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


def test_the_reconstruction_has_the_reported_psnr_and_renders_at_other_sizes(capsys):
    Path("data").mkdir()
    Image.fromarray(PICTURE).save("data/picture.png")
    result = tf_examples.train("fused_mlp", recipe="tiny", data="data", steps=200, batch_size=54, model_dir="run")
    reconstruction = np.asarray(Image.open("run/pictures/reconstruction.png"))
    errors = (reconstruction - PICTURE.astype(float)) / 255
    assert result["metrics"]["psnr"] == pytest.approx(-10 * np.log10(np.mean(errors**2)), abs=0.3)
    assert result["metrics"]["psnr"] > 18
    assert "hash grid" in capsys.readouterr().err

    Image.new("L", (20, 10)).save("size.png")
    dispatch(["predict", "--model_dir=run", "--input=size.png"])
    written = Image.open("run/predictions/reconstruction-20x10.png")
    assert written.size == (20, 10)

    from_path, from_array = tf_examples.load("run").predict(["size.png", PICTURE])
    assert (from_path["width"], from_path["height"]) == (20, 10)
    np.testing.assert_array_equal(from_path["image"], written)
    np.testing.assert_array_equal(from_array["image"], reconstruction)


def test_bad_inputs_to_predict_are_refused():
    tf_examples.train("fused_mlp", recipe="tiny", data=PICTURE, steps=1, model_dir="run")
    predictor = tf_examples.load("run")
    with pytest.raises(tf_examples.UsageError, match="takes a list"):
        predictor.predict("picture.png")
    with pytest.raises(tf_examples.UsageError, match="input 1"):
        predictor.predict([PICTURE, "absent.png"])


def test_the_data_must_be_one_rgb_image():
    with pytest.raises(tf_examples.UsageError, match="should be one image"):
        tf_examples.train("fused_mlp", recipe="tiny", data=PICTURE[..., 0])
    Path("data").mkdir()
    for name in ("a.png", "b.png"):
        Image.fromarray(PICTURE).save(Path("data", name))
    with pytest.raises(tf_examples.UsageError, match="this fits one image"):
        tf_examples.train("fused_mlp", recipe="tiny", data="data")
