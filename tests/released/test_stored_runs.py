"""Run folders that the released code wrote still do everything that they did then."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
from released import cases, comparison, history
from released.comparison import FORWARD
from released.inputs import write_inputs

import tf_examples

pytestmark = pytest.mark.slow

# One case of each task's code, and the optimizer states that those do not hold. The rest are `exhaustive`.
USUAL = {
    "vision-resnet-classification",
    "segmentation-unet2d-segmentation",
    "generative-cyclegan-translation",
    "detection-ssd-detection",
    "language-bert-classification",
    "language-bert-question_answering",
    "language-bert-pretraining",
    "language-t5-text_to_text",
    "tables-wide_deep-classification",
    "tables-fused_mlp-classification",
    "tables-fused_mlp-regression",
    "fields-fused_mlp-image_fitting",
    "physics-mlpf-particle_flow",
    "custom-regression",
    "optimizer-lars",
    "optimizer-lamb",
    "engine-ema",
}
STORED = [case for case in cases.CASES if case.stored]
CORRECTED = json.loads(history.CORRECTED.read_text())


def each_of(chosen):
    parameters = []
    for case in chosen:
        marks = [] if case.name in USUAL else [pytest.mark.exhaustive]
        parameters.append(pytest.param(case, id=case.name, marks=marks))
    return pytest.mark.parametrize("case", parameters)


@pytest.fixture(autouse=True)
def _unpacked(case, tmp_path):
    history.unpack_run(case.name, tmp_path)


def read_json(path):
    return json.loads(Path(path).read_text())


def best_step():
    with safetensors.safe_open("run/checkpoints/best.safetensors", "numpy") as file:
        return json.loads(file.metadata()["tf_examples"])["notes"]["progress"]["step"]


def evaluate(case, **flags):
    """A family's run names its own model and data. One made from Python objects has to be given them again."""
    if isinstance(case.model, str):
        return tf_examples.evaluate(model_dir="run", **flags)
    return tf_examples.evaluate(case.model, data=case.data, model_dir="run", **flags)


def stored_evaluations(case):
    records = CORRECTED[case.name]["evaluations"] if case.name in CORRECTED else cases.logged("run", "eval")
    return {record["step"]: {name: record[name] for name in record if name != "step"} for record in records}


def assert_scores_as_stored(result, case):
    stored = read_json("run/result.json")
    if case.name in CORRECTED:
        stored["metrics"] = stored_evaluations(case)[cases.STEPS]
    assert result["examples"] == stored["examples"]
    comparison.assert_same_metrics(result["metrics"], stored["metrics"], FORWARD)


@each_of(STORED)
def test_evaluate(case):
    result = evaluate(case)
    assert result["step"] == cases.STEPS
    assert_scores_as_stored(result, case)


@each_of(STORED)
@pytest.mark.parametrize("checkpoint", ["best", pytest.param("last", marks=pytest.mark.exhaustive)])
def test_checkpoint(case, checkpoint):
    Path("run/model.weights.h5").unlink()
    result = evaluate(case, checkpoint=checkpoint)
    assert result["step"] == (best_step() if checkpoint == "best" else cases.STEPS)
    comparison.assert_same_metrics(result["metrics"], stored_evaluations(case)[result["step"]], FORWARD)


@each_of(STORED)
def test_model_file(case):
    with np.load("outputs.npz") as outputs:
        for found, expected in zip(cases.saved_model_outputs("run"), outputs.values(), strict=True):
            comparison.assert_same_array(found, expected, FORWARD)


@each_of(STORED)
def test_resume(case):
    expected = CORRECTED[case.name]["resumed"] if case.name in CORRECTED else read_json("resumed.json")
    comparison.assert_same_outcome(cases.resume(case, "run"), expected, case)


@each_of(STORED)
def test_as_weights(case):
    assert_scores_as_stored(tf_examples.evaluate(case.model, **case.flags(weights="run")), case)


@each_of(case for case in STORED if case.inputs)
def test_predict(case):
    cases.predict("run", write_inputs(case.inputs), "found")
    comparison.assert_same_files("found", "predictions", FORWARD)
