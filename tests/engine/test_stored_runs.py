"""A run folder of each format version, as its release wrote it. These files never change."""

import json
import shutil
from pathlib import Path

import keras
import pytest
from support import ROOT

import tf_examples
from tf_examples.config.stored import FORMAT_VERSION


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_scores_as_it_did_and_resumes(version):
    shutil.copytree(ROOT / "tests" / "stored" / f"format-{version}", "run")
    stored = json.loads(Path("run/result.json").read_text())
    for checkpoint in (None, "last"):
        result = tf_examples.evaluate(model_dir="run", checkpoint=checkpoint)
        assert result["metrics"] == pytest.approx(stored["metrics"], abs=1e-4)
    assert keras.saving.load_model("run/model.keras").output_shape == (None, 10)
    resumed = tf_examples.train(None, data=None, model_dir="run", steps=stored["step"] + 2)
    assert resumed["metrics"]["accuracy"] == pytest.approx(stored["metrics"]["accuracy"], abs=0.1)
    assert stored["metrics"]["accuracy"] > 0.5
