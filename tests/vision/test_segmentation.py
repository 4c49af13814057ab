"""Mask layouts, tiles, metrics and predictions."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import accuracy_score, f1_score, jaccard_score
from support import sample
from tf_examples.engine.assembly import Given, open_task

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.tasks.segmentation.readers import formats
from tf_examples.tasks.segmentation.tiles import tiled

MASK = np.repeat([[0] * 14 + [1] * 6 + [2] * 4], 20, 0).astype(np.uint8)
AFFINE = np.array([[0, 2.0, 0, 5], [-1, 0, 0, 7], [0, 0, 3, 9], [0, 0, 0, 1]])


def save(path, *pages):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".nii.gz"):
        return nibabel.Nifti1Image(pages[0], AFFINE).to_filename(path)
    first, *others = (page if isinstance(page, Image.Image) else Image.fromarray(page) for page in pages)
    first.save(path, **{"save_all": True, "append_images": others} if others else {})


def pairs(image, mask, values=MASK, count=3):
    for number in range(count):
        save(f"data/{image.format(number)}", MASK * 100), save(f"data/{mask.format(number)}", values)


def opened(model="unet2d", data="data", **changes):
    recipe = resolve(
        Options(model=model, recipe="tiny", data_dir=str(data), set={f"data.{k}": v for k, v in changes.items()})
    )
    return open_task(recipe, Given(), Path("cache"))


def first_labels(found):
    return found.task.fetch(found.splits.eval, np.zeros(1, int), None, False)["y"][0]


def with_palette(values):
    image = Image.fromarray(values).convert("P")
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 90, 0])
    return image


@pytest.mark.parametrize(
    ("image", "mask", "values"),
    [
        ("images/a{}.jpg", "masks/a{}.png", MASK),
        ("JPEGImages/a{}.JPG", "SegmentationClass/a{}.png", with_palette(MASK)),
        ("images_prepped_train/a{}.png", "annotations_prepped_train/a{}.png", np.dstack([0 * MASK, 0 * MASK, MASK])),
        ("Imgs/a{}.jpg", "Imgs/a{}.png", np.dstack([MASK * 100, MASK * 7, 0 * MASK])),
        ("a{}.png", "a{}_mask.png", MASK.astype(np.uint16)),
    ],
)
def test_layouts_and_kinds_of_mask_give_the_same_classes(image, mask, values):
    pairs(image, mask, values)
    found = opened()
    assert (len(found.splits.train), len(found.splits.eval)) == (2, 1)
    np.testing.assert_array_equal(first_labels(found), MASK.ravel())


@pytest.mark.parametrize(
    "line", ["/old/home/x/p {0}.png /old/home/y/q{0}.png\n", "C:\\x\\p {0}.png,y\\q{0}.png\r\n\r\n"]
)
def test_list_files_from_another_machine(line):
    pairs("x/p {}.png", "y/q{}.png", np.where(MASK == 2, 255, MASK).astype(np.uint8))
    (
        Path("data/train.txt").write_text(line.format(0) + line.format(1), "utf-8-sig"),
        Path("data/val.txt").write_text(line.format(2)),
    )
    np.testing.assert_array_equal(first_labels(opened()), np.where(MASK == 2, -1, MASK.astype(int)).ravel())


def test_dagm_lists_and_soft_edges():
    soft = np.where(MASK == 2, 255, 0).astype(np.uint8)
    soft[:, 0], soft[:, 1] = np.arange(20), np.arange(20, 40)
    for split in ("Train", "Test"):
        pairs(split + "/{}.PNG", split + "/Label/{}_label.PNG", soft)
        Path(f"data/{split.lower()}_list.csv").write_text(
            "image_filepath,lbl_image_filepath,is_defective\n0.PNG,0_label.PNG,1\n1.PNG,,0\n"
        )
    found = opened(skip_empty=True)
    assert (len(found.splits.train), len(found.splits.eval)) == (1, 2)
    np.testing.assert_array_equal(first_labels(found), MASK.ravel() == 2)


def test_a_tiff_stack_is_held_out_in_runs_and_its_folds_cover_it():
    save("data/train-volume.tif", *[MASK] * 15), save("data/test-volume.tif", MASK, MASK)
    save("data/train-labels.tif", *[np.where(MASK == 2, 0, 255).astype(np.uint8)] * 15)
    folds = [opened(fold=fold) for fold in range(5)]
    assert sorted(found.splits.eval.indices.tolist() for found in folds) == np.arange(15).reshape(5, 3).tolist()
    np.testing.assert_array_equal(first_labels(folds[0]), MASK.ravel() == 2)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Path("data/train/masks/1.png").unlink(), "images/1.png has no mask"),
        (lambda: save("data/train/masks/1.png", MASK[:9]), "masks/1.png is 9 x 24, and its image 20 x 24"),
        (lambda: save("data/val/masks/1.png", MASK + 1), "val/masks/1.png holds the unknown class 3"),
        (lambda: Path("data/val/masks/2.png").write_bytes(b""), "val/masks/2.png is empty"),
    ],
)
def test_a_bad_mask_is_named_before_training(spoil, words):
    for split in ("train", "val"):
        pairs(split + "/images/{}.png", split + "/masks/{}.png")
    spoil()
    with pytest.raises(UsageError, match=words):
        opened()


def brats(count=3):
    labels = np.dstack([MASK * 2] * 9)
    for case in (f"data/HGG/case_{number}/case_{number}" for number in range(count)):
        save(f"{case}_seg.nii.gz", labels)
        for gain, modality in enumerate(("t1", "t1ce", "t2", "flair"), 1):
            save(f"{case}_{modality}.nii.gz", (labels**gain + 1.0).astype(np.float32))
    return labels


def test_habanas_records_match_the_brats_folders(monkeypatch):
    labels = brats()
    monkeypatch.setattr(formats, "_BRATS_SHAPE", labels.shape)
    example = tf.train.Example()
    for key, values in (("X", np.stack([labels + 1] * 4, -1)), ("Y", labels)):
        example.features.feature[key].bytes_list.value.append(values.tobytes())
    with tf.io.TFRecordWriter("volume-0.tfrecord") as writer:
        for _ in range(3):
            writer.write(example.SerializeToString())
    rows = [
        found.task.fetch(found.splits.eval, np.zeros(1, int), None, False)
        for found in (opened("unet3d"), opened("unet3d", "volume-0.tfrecord"))
    ]
    np.testing.assert_array_equal(rows[0]["y"], rows[1]["y"])
    np.testing.assert_allclose(rows[0]["x"][..., 0], rows[1]["x"][..., 0], atol=1e-2)
    assert rows[0]["x"].shape[-1] == 4 and abs(rows[0]["x"].std() - 1) < 0.01


@pytest.mark.parametrize(
    ("model", "name", "classes"),
    [
        ("unet2d", "isbi2012", 2),
        ("unet3d", "msd-hippocampus", 3),
        ("segnet", "camvid", 11),
        ("unet2d", "magnetic-tile", 2),
    ],
)
def test_the_real_samples(model, name, classes):
    assert len(opened(model, sample(name)).task.classes.values) == classes


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 14), st.integers(2, 6)), min_size=2, max_size=3), st.sampled_from([0, 0.2, 0.4])
)
def test_tiles_put_every_pixel_back_in_its_place(axes, margin):
    sides, patch = zip(*axes, strict=True)
    image = tf.random.stateless_uniform([*sides, 2], [0, 0])
    np.testing.assert_array_equal(tiled(lambda tile: -tile, image, patch, margin), -image)


def test_the_margin_hides_the_edges_of_tiles():
    def blur(x):
        return tf.nn.avg_pool2d(x, 5, 1, "SAME")

    image = tf.random.stateless_uniform([37, 50, 1], [0, 0])
    np.testing.assert_allclose(tiled(blur, image, [16, 12], 0.2), blur(image[None])[0], atol=1e-6)


def test_a_patch_and_its_mask_move_together():
    pairs("images/a{}.png", "masks/a{}.png")
    found = opened(zoom=[0.7, 1.5], transpose=True, foreground_share=0.5)
    rows = found.task.fetch(found.splits.train, np.zeros(40, int), np.arange(80).reshape(40, 2), True)
    real = rows["y"] >= 0
    assert np.mean(np.round(rows["x"][..., 0] / 100)[real] == rows["y"][real]) > 0.99 and 0.2 < real.mean() < 0.9


@pytest.mark.slow
def test_predictions_are_in_the_masks_own_colours_and_score_as_scikit_learn_scores_them():
    true = np.where(np.arange(20)[:, None] < 3, 3, MASK)
    pairs("images/a{}.png", "masks/a{}.png", np.array([[0, 0, 0], [0, 90, 0], [200, 0, 0], [0, 0, 7]], np.uint8)[true])
    metrics = tf_examples.train("segnet", recipe="tiny", data="data", steps=25, set={"data.void": 7}, model_dir="run")[
        "metrics"
    ]
    dispatch(["predict", "--model_dir=run", "--input=data/images"])
    colours = np.asarray(Image.open("run/predictions/a0.mask.png"))
    y, found = true[true < 3], ((colours[..., 1] == 90) + 2 * (colours[..., 0] == 200))[true < 3]
    expected = [
        f1_score(y, found, labels=[1, 2], average="macro"),
        jaccard_score(y, found, average="macro"),
        accuracy_score(y, found),
    ]
    assert [metrics[key] for key in ("dice", "miou", "pixel_accuracy")] == pytest.approx(expected) and metrics[
        "dice"
    ] > 0.1
    assert Image.open("run/predictions/a0.overlay.png").size == (24, 20)


@pytest.mark.slow
def test_a_predicted_volume_keeps_its_affine_and_its_label_values():
    labels = brats()
    tf_examples.train("unet3d", recipe="tiny", data="data", steps=100, learning_rate=0.02, model_dir="run")
    dispatch(["predict", "--model_dir=run", "--input=data/HGG/case_1"])
    volume = nibabel.load("run/predictions/case_1.mask.nii.gz")
    np.testing.assert_array_equal(volume.affine, AFFINE)
    assert np.mean(volume.get_fdata() == labels) > 0.8
    assert json.loads(Path("run/task.json").read_text())["facts"]["classes"]["values"] == [0, 2, 4]
