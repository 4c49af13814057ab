"""The layouts of images with masks, the classes that come from them, and patches."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from mask_files import MASK, write_brats, write_image, write_pairs
from PIL import Image
from support import sample
from task_parts import TaskParts

from tf_examples import UsageError
from tf_examples.tasks.segmentation.classes import VOID
from tf_examples.tasks.segmentation.readers import brats_records


def load(family="unet2d", data_dir="data", **data_settings):
    settings = {f"data.{key}": value for key, value in data_settings.items()}
    return TaskParts(family, data_dir=str(data_dir), set=settings)


def first_evaluation_batch(parts):
    return parts.pipeline.fetch(parts.data.eval, np.zeros(1, int), np.zeros((1, 2), int), training=False)


def first_labels(parts):
    return first_evaluation_batch(parts)["y"].reshape(MASK.shape)


def with_palette(values):
    image = Image.fromarray(values).convert("P")
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 90, 0])
    return image


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern", "mask"),
    [
        ("images/a{}.jpg", "masks/a{}.png", MASK),
        ("JPEGImages/a{}.JPG", "SegmentationClass/a{}.png", with_palette(MASK)),
        ("images_prepped_train/a{}.png", "annotations_prepped_train/a{}.png", np.dstack([0 * MASK, 0 * MASK, MASK])),
        ("Imgs/a{}.jpg", "Imgs/a{}.png", np.dstack([MASK * 100, MASK * 7, 0 * MASK])),
        ("a{}.png", "a{}_mask.png", MASK.astype(np.uint16)),
    ],
)
def test_layouts_and_kinds_of_mask_give_the_same_classes(image_pattern, mask_pattern, mask):
    write_pairs(image_pattern, mask_pattern, mask)
    parts = load()
    assert len(parts.data.train) == 2
    assert len(parts.data.eval) == 1
    np.testing.assert_array_equal(first_labels(parts), MASK)


@pytest.mark.parametrize(
    "line", ["/old/home/x/p {0}.png /old/home/y/q{0}.png\n", "C:\\x\\p {0}.png,y\\q{0}.png\r\n\r\n"]
)
def test_list_files_from_another_machine(line):
    write_pairs("x/p {}.png", "y/q{}.png", np.where(MASK == 2, 255, MASK).astype(np.uint8))
    Path("data/train.txt").write_text(line.format(0) + line.format(1), "utf-8-sig")
    Path("data/val.txt").write_text(line.format(2))
    np.testing.assert_array_equal(first_labels(load()), np.where(MASK == 2, VOID, MASK.astype(int)))


def test_dagm_lists_and_soft_edges():
    soft_mask = np.where(MASK == 2, 255, 0).astype(np.uint8)
    soft_mask[:, 0] = np.arange(20)
    soft_mask[:, 1] = np.arange(20, 40)
    for split in ("Train", "Test"):
        write_pairs(split + "/{}.PNG", split + "/Label/{}_label.PNG", soft_mask)
        Path(f"data/{split.lower()}_list.csv").write_text(
            "image_filepath,lbl_image_filepath,is_defective\n0.PNG,0_label.PNG,1\n1.PNG,,0\n"
        )
    parts = load(skip_empty=True)
    assert len(parts.data.train) == 1
    assert len(parts.data.eval) == 2
    np.testing.assert_array_equal(first_labels(parts), MASK == 2)


def test_data_with_nothing_but_empty_masks_is_refused():
    write_pairs("{}.PNG", "Label/{}_label.PNG")
    Path("data/train_list.csv").write_text("image_filepath,lbl_image_filepath,is_defective\n0.PNG,,0\n1.PNG,,0\n")
    with pytest.raises(UsageError, match="data has no images with masks"):
        load(skip_empty=True)


def test_a_tiff_stack_is_held_out_in_runs_and_its_folds_cover_it():
    black_on_white = np.where(MASK == 2, 0, 255).astype(np.uint8)
    write_image("data/train-volume.tif", *[MASK] * 15)
    write_image("data/train-labels.tif", *[black_on_white] * 15)
    write_image("data/test-volume.tif", MASK, MASK)
    folds = [load(fold=fold) for fold in range(5)]
    assert sorted(parts.data.eval.indices.tolist() for parts in folds) == np.arange(15).reshape(5, 3).tolist()
    np.testing.assert_array_equal(first_labels(folds[0]), MASK == 2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("data/train/masks/1.png").unlink(), "images/1.png has no mask"),
        (lambda: Path("data/train/images/1.png").unlink(), "masks/1.png has no image"),
        (lambda: write_image("data/train/masks/1.png", MASK[:9]), "masks/1.png is 9 x 24, and its image 20 x 24"),
        (lambda: write_image("data/val/masks/1.png", MASK + 1), "val/masks/1.png holds the unknown class 3"),
        (lambda: Path("data/val/masks/2.png").write_bytes(b""), "val/masks/2.png is empty"),
    ],
)
def test_a_bad_mask_is_named_before_training(spoil, message):
    for split in ("train", "val"):
        write_pairs(split + "/images/{}.png", split + "/masks/{}.png")
    spoil()
    with pytest.raises(UsageError, match=message):
        load()


def test_habanas_records_match_the_brats_folders(monkeypatch):
    labels = write_brats()
    monkeypatch.setattr(brats_records, "VOLUME_SHAPE", labels.shape)
    example = tf.train.Example()
    example.features.feature["X"].bytes_list.value.append(np.stack([labels + 1] * 4, -1).tobytes())
    example.features.feature["Y"].bytes_list.value.append(labels.tobytes())
    with tf.io.TFRecordWriter("volume-0.tfrecord") as writer:
        for _ in range(3):
            writer.write(example.SerializeToString())

    from_folders = first_evaluation_batch(load("unet3d"))
    from_records = first_evaluation_batch(load("unet3d", "volume-0.tfrecord"))
    np.testing.assert_array_equal(from_folders["y"], from_records["y"])
    np.testing.assert_allclose(from_folders["x"][..., 0], from_records["x"][..., 0], atol=1e-2)
    assert from_folders["x"].shape[-1] == 4
    assert abs(from_folders["x"].std() - 1) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "name", "classes"),
    [
        ("unet2d", "isbi2012", 2),
        ("unet3d", "msd-hippocampus", 3),
        ("segnet", "camvid", 11),
        ("unet2d", "magnetic-tile", 2),
    ],
)
def test_the_real_samples(family, name, classes):
    assert len(load(family, sample(name)).data.metadata.classes.values) == classes


def test_a_patch_and_its_mask_move_together():
    write_pairs("images/a{}.png", "masks/a{}.png")
    parts = load(zoom=[0.7, 1.5], transpose=True, foreground_share=0.5)
    batch = parts.pipeline.fetch(parts.data.train, np.zeros(40, int), np.arange(80).reshape(40, 2), training=True)
    is_inside = batch["y"] != VOID
    stripes = np.round(batch["x"][..., 0] / 100)
    assert np.mean(stripes[is_inside] == batch["y"][is_inside]) > 0.99
    assert 0.2 < is_inside.mean() < 0.9
