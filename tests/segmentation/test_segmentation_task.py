"""The segmenters' metrics and predictions."""

import json
from pathlib import Path

import keras
import nibabel
import numpy as np
import pytest
from mask_files import AFFINE, MASK, write_brats, write_image, write_pairs
from PIL import Image
from sklearn.metrics import accuracy_score, f1_score, jaccard_score
from support import logged
from task_parts import TaskParts

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch


@pytest.mark.slow
def test_predictions_are_in_the_masks_own_colours_and_score_as_scikit_learn_scores_them():
    # The last colour is the mask value 7, which fills the first three rows and is void.
    colours = np.array([[0, 0, 0], [0, 90, 0], [200, 0, 0], [0, 0, 7]], np.uint8)
    classes = MASK.copy()
    classes[:3] = 3
    write_pairs("images/a{}.png", "masks/a{}.png", colours[classes])
    flags = {"recipe": "tiny", "data": "data", "steps": 25, "set": {"data.void": 7}, "model_dir": "run"}
    keras_accuracy = keras.metrics.SparseCategoricalAccuracy(name="keras_accuracy")
    metrics = tf_examples.train("segnet", metrics=[keras_accuracy], **flags)["metrics"]
    dispatch(["predict", "--model_dir=run", "--input=data/images"])

    mask = np.asarray(Image.open("run/predictions/a0.mask.png"))
    predicted_classes = (mask[..., 1] == 90) + 2 * (mask[..., 0] == 200)
    targets = classes[3:].ravel()
    predictions = predicted_classes[3:].ravel()
    assert metrics["dice"] == pytest.approx(f1_score(targets, predictions, labels=[1, 2], average="macro"))
    assert metrics["miou"] == pytest.approx(jaccard_score(targets, predictions, average="macro"))
    assert metrics["pixel_accuracy"] == pytest.approx(accuracy_score(targets, predictions))
    assert metrics["keras_accuracy"] == pytest.approx(metrics["pixel_accuracy"])
    assert metrics["dice"] > 0.1
    assert Image.open("run/predictions/a0.overlay.png").size == (24, 20)


@pytest.mark.slow
def test_a_predicted_volume_keeps_its_affine_and_its_label_values():
    labels = write_brats()
    tf_examples.train("unet3d", recipe="tiny", data="data", steps=100, learning_rate=0.02, model_dir="run")
    dispatch(["predict", "--model_dir=run", "--input=data/HGG/case_1"])
    volume = nibabel.load("run/predictions/case_1.mask.nii.gz")
    np.testing.assert_array_equal(volume.affine, AFFINE)
    assert np.mean(volume.get_fdata() == labels) > 0.8
    assert json.loads(Path("run/task.json").read_text())["facts"]["classes"]["values"] == [0, 2, 4]


def test_images_as_paths_and_arrays_give_what_the_command_writes():
    write_pairs("images/a{}.png", "masks/a{}.png", MASK * 10)
    predictor = TaskParts("unet2d", data_dir="data").predictor
    noise = np.random.default_rng(0).integers(0, 256, (35, 21), np.uint8)
    write_image("noise.png", noise)
    write_image("stack.tif", MASK, noise)
    predictor.predict_files([Path("noise.png")], Path())

    from_path, from_array, from_stack = predictor.predict(["noise.png", noise, "stack.tif"])
    assert len(np.unique(from_path["mask"])) > 1
    for result in (from_path, from_array, from_stack["pages"][1]):
        np.testing.assert_array_equal(result["mask"], Image.open("noise.mask.png"))
        np.testing.assert_array_equal(result["overlay"], Image.open("noise.overlay.png"))

    with pytest.raises(UsageError, match=r"input 1: absent\.png"):
        predictor.predict([noise, "absent.png"])
    with pytest.raises(UsageError, match="takes a list"):
        predictor.predict("noise.png")


def test_a_table_says_which_mask_is_whose():
    write_pairs("images/a{}.png", "masks/a{}.png", MASK)
    write_image("new/a0/x.png", MASK)
    write_image("new/a1/x.png", MASK)
    TaskParts("unet2d", data_dir="data").predictor.predict_files([Path("new")], Path())
    expected = ["file,mask", "new/a0/x.png,x.mask.png", "new/a1/x.png,x-2.mask.png"]
    assert Path("predictions.csv").read_text().splitlines() == expected


def test_volumes_as_paths_and_arrays_give_what_the_command_writes():
    write_brats()
    predictor = TaskParts("unet3d", data_dir="data").predictor
    folder = Path("data/HGG/case_1")
    predictor.predict_files([folder], Path())
    written = nibabel.load("case_1.mask.nii.gz").get_fdata()
    assert len(np.unique(written)) > 1

    modalities = [nibabel.load(folder / f"case_1_{name}.nii.gz").get_fdata() for name in ("t1", "t1ce", "t2", "flair")]
    for result in predictor.predict([folder, np.stack(modalities, -1)]):
        np.testing.assert_array_equal(result["mask"], written)

    with pytest.raises(UsageError, match="input 0 has 1 modalities, not 4"):
        predictor.predict([modalities[0]])
    with pytest.raises(UsageError, match="input 0: a volume should be"):
        predictor.predict([MASK])
    with pytest.raises(UsageError, match="input 0: data/HGG holds 3 cases"):
        predictor.predict(["data/HGG"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_class_weights_scale_the_training_loss_and_not_the_evaluation():
    def train(weight, name):
        settings = {"loss.kind": "ce", "class_weight": weight}
        flags = {"recipe": "tiny", "steps": 1, "learning_rate": 0, "model_dir": name}
        result = tf_examples.train("unet2d", data="synthetic", set=settings, **flags)
        return logged(name)[0]["loss"], result["metrics"]["loss"]

    plain, plain_evaluation = train(None, "plain")
    names = json.loads(Path("plain/task.json").read_text())["facts"]["classes"]["names"]
    first, first_evaluation = train({names[0]: 3}, "first")
    others, _ = train(dict.fromkeys(names[1:], 3), "others")
    assert plain < first and first + others == pytest.approx(4 * plain, rel=1e-4)
    assert first_evaluation == plain_evaluation
