"""How near today's results must be to the recorded ones."""

import csv
import json
import os
from pathlib import Path

import nibabel
import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

# For one pass through stored weights.
FORWARD = 1e-4
# For what follows updates, by domain. Other kernels, vector widths and thread counts move most curves by under 1e-6.
# They move further, by up to 3e-4, where Adam makes a whole step of a gradient that is only rounding.
TRAINING = 1e-4
SENSITIVE = {"vision": 5e-4, "segmentation": 5e-4, "physics": 5e-4, "generative": 3e-3, "detection": 3e-3}
# In those domains a ReLU may flip, which makes the gradient jump although the loss does not: by 2e-3 in CycleGAN.
GRADIENT_FACTOR = 10
# Values near zero are compared as if they were this large.
SMALLEST_SCALE = 0.01
# A near tie may move one pixel, box or pair of rows to the other side in these.
COUNTED = ("dice", "iou", "miou", "pixel_accuracy", "auc", "ap", "ar", "mask_", "map_")
COUNTED_TOLERANCE = 2e-3
SHARE_OF_TIED_PIXELS = 0.01


def assert_close(found, expected, tolerance, where=""):
    """Compare nested lists and dictionaries. Floats may differ by the relative tolerance, and nothing else at all."""
    if isinstance(expected, dict):
        assert found.keys() >= expected.keys(), where
        for key, value in expected.items():
            assert_close(found[key], value, tolerance, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, value in enumerate(expected):
            assert_close(found[index], value, tolerance, f"{where}/{index}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance * SMALLEST_SCALE), where
    else:
        assert found == expected, where


def assert_same_metrics(found, expected, tolerance):
    assert found.keys() >= expected.keys()
    for name, value in expected.items():
        if name.startswith(COUNTED) and value is not None:
            assert found[name] == pytest.approx(value, abs=COUNTED_TOLERANCE), name
        else:
            assert_close(found[name], value, tolerance, name)


def assert_same_outcome(found, expected, case):
    """Compare what `cases.train` or `cases.resume` returned for a case."""
    if case.name.endswith("dropout") and os.environ.get("TF_EXAMPLES_KERNELS") == "off":
        pytest.skip("the curve was recorded with the native dropout, which draws other masks")
    domain = case.name.partition("-")[0]
    tolerance = SENSITIVE.get(domain, TRAINING)
    # Python computes the rates, in double precision.
    special = {"learning_rate": 1e-6}
    if domain in SENSITIVE:
        special["gradient_norm"] = GRADIENT_FACTOR * tolerance

    assert (found["step"], found["examples"]) == (expected["step"], expected["examples"])
    for index, (found_record, record) in enumerate(zip(found["curve"], expected["curve"], strict=True)):
        # The first loss comes before any update.
        usual = tolerance if index else FORWARD
        for name, value in record.items():
            assert_close(found_record[name], value, special.get(name, usual), f"curve/{index}/{name}")
    assert_same_metrics(found["metrics"], expected["metrics"], tolerance)


def assert_same_array(found, expected, tolerance):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_same_files(found_folder, expected_folder, tolerance):
    """Compare two folders of predictions by their content."""
    names = sorted(path.name for path in Path(expected_folder).iterdir())
    assert names and sorted(path.name for path in Path(found_folder).iterdir()) == names
    for name in names:
        found = _read(Path(found_folder, name))
        expected = _read(Path(expected_folder, name))
        if isinstance(expected, np.ndarray):
            _assert_same_pixels(found, expected, name)
        else:
            assert_close(found, expected, tolerance, name)


def _assert_same_pixels(found, expected, name):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
    # A colour may round to the next level. In a mask, the next level is another class.
    allowed = 0 if ".mask." in name else 1
    differs = np.abs(found.astype(int) - expected) > allowed
    assert differs.mean() <= SHARE_OF_TIED_PIXELS, name


def _read(path):
    if path.suffix == ".png":
        return np.asarray(Image.open(path))
    if path.name.endswith(".nii.gz"):
        return np.asarray(nibabel.load(path).dataobj)
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".json":
        return json.loads(path.read_text())
    lines = path.read_text().splitlines()
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in lines]
    # By name, so that a column may be added.
    return [{name: _number_or_text(cell) for name, cell in row.items()} for row in csv.DictReader(lines)]


def _number_or_text(cell):
    try:
        return float(cell)
    except ValueError:
        return cell
