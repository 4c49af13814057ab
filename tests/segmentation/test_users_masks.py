"""Masks as people save them, the names of public data sets, and volumes in any geometry."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from mask_files import write_image
from PIL import Image, ImageFilter
from task_parts import TaskParts

from tf_examples.data.annotations.shapes import Shape, ellipse_points, polygon_shape
from tf_examples.tasks.segmentation.cases import cases_at
from tf_examples.tasks.segmentation.readers.layouts import read_layout

BOX = np.zeros((64, 64), np.uint8)
BOX[11:37, 13:43] = 1
THREE = BOX.copy()
THREE[41:62, 5:35] = 2
COLOURS = np.array([[0, 0, 0], [0, 0, 255], [255, 0, 0]], np.uint8)
GREYS = np.array([0, 100, 255], np.uint8)


def noise(seed, shape=(64, 64, 3)):
    return np.random.default_rng(seed).integers(1, 256, shape, np.uint8)


def load(masks, suffix="png", **flags):
    for number, mask in enumerate(masks):
        write_image(f"data/images/a{number}.png", noise(number))
        write_image(f"data/masks/a{number}.{suffix}", mask)
    return TaskParts("unet2d", **(flags or {"data_dir": "data"})).data


@pytest.mark.parametrize(
    ("mask", "suffix", "expected"),
    [
        (GREYS[THREE], "png", THREE),
        (GREYS[THREE], "jpg", THREE),
        (COLOURS[THREE], "jpg", THREE),
        (COLOURS[THREE], "gif", THREE),
        (BOX * 255, "webp", BOX),
        (BOX.astype(bool), "png", BOX),
        (BOX.astype(np.uint16) * 65535, "png", BOX),
        (np.dstack([noise(9), BOX * 255]), "png", BOX),
        (Image.fromarray(GREYS[THREE]).filter(ImageFilter.GaussianBlur(0.7)), "png", THREE),
    ],
)
def test_kinds_of_mask(mask, suffix, expected):
    data = load([mask] * 3, suffix)
    classes = data.metadata.classes
    assert len(classes.values) == expected.max() + 1
    (case,) = cases_at(data.train, np.zeros(1, int))
    assert np.mean(classes.read_labels(case) == expected) > 0.99


def test_white_is_not_blue():
    data = load([BOX[..., None] * np.uint8(colour) for colour in ([255, 255, 255], [0, 0, 255], [0, 255, 0])])
    assert data.metadata.classes.values == [0, 0xFF, 0xFF00, 0xFFFFFF]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_dict.csv", "name,r,g,b\nsky,0,0,0\ncat,0,0,255\ndog,255,0,0\n"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsky:0,0,0::\ncat:0,0,255::\ndog:255,0,0::\n"),
    ],
)
def test_a_table_names_the_colours(name, text):
    Path("data").mkdir()
    Path("data", name).write_text(text)
    assert load([COLOURS[THREE]] * 3).metadata.classes.names == ["sky", "cat", "dog"]


def test_flags_name_the_folders():
    data = load([BOX] * 3, image_dir="data/images", mask_dir="data/masks")
    assert len(data.train) + len(data.eval) == 3


@pytest.mark.parametrize(
    "files",
    [
        "ISIC_Task1-2_Training_Input/ISIC_0#.jpg ISIC_Task1_Training_GroundTruth/ISIC_0#_segmentation.png",
        "training/images/2#_training.png training/1st_manual/2#_manual1.gif training/mask/2#_training_mask.gif",
        "leftImg8bit/train/ulm/ulm_#_leftImg8bit.png gtFine/train/ulm/ulm_#_gtFine_labelIds.png "
        "gtFine/train/ulm/ulm_#_gtFine_color.png gtFine/train/ulm/ulm_#_gtFine_instanceIds.png",
        "images/pug_#.jpg annotations/trimaps/pug_#.png",
        "JPEGImages/2007_#.jpg SegmentationClass/2007_#.png SegmentationObject/2007_#.png",
        "stage1_train/c#/images/c#.png stage1_train/c#/masks/f#.png",
        "imagesTr/la_#_0000.nii.gz imagesTr/la_#_0001.nii.gz labelsTr/la_#.nii.gz",
        "G-#-000/G-#-000-t1n.nii.gz G-#-000/G-#-000-t1c.nii.gz G-#-000/G-#-000-seg.nii.gz",
        "case_#/imaging.nii.gz case_#/segmentation.nii.gz",
        "volume_pt1/volume-#.nii segmentations/segmentation-#.nii",
        "p#/p#_frame01.nii.gz p#/p#_frame01_gt.nii.gz p#/p#_4d.nii.gz",
    ],
)
def test_the_names_of_public_data_sets(files):
    """Each example's first files are those that should be read, in order."""
    for number in "123":
        for name in files.replace("#", number).split():
            Path("data", name).parent.mkdir(parents=True, exist_ok=True)
            Path("data", name).touch()
    for number, pair in zip("123", read_layout(Path("data")).splits["train"], strict=True):
        names = [str(path.relative_to("data")) for path in pair.files]
        assert len(names) >= 2
        assert names == files.replace("#", number).split()[: len(names)]


def test_volumes_in_any_geometry():
    Path("data").mkdir()
    affine = np.diag([1.0, 2, 3, 1])
    for number in range(3):
        values = noise(number, (10, 12, 8))
        nibabel.Nifti1Image(values, affine).to_filename(f"data/c{number}_image.nii")
        nibabel.Nifti1Image(values // 128, affine).to_filename(f"data/c{number}_mask.nii")
    predictor = TaskParts("unet3d", data_dir="data").predictor
    turned = nibabel.load("data/c2_image.nii").as_reoriented([[2, -1], [0, 1], [1, -1]])
    turned.to_filename("turned.nii")
    nibabel.Nifti1Image(values.repeat(3, 2), np.diag([1.0, 2, 1, 1])).to_filename("fine.nii")
    predictor.predict_files([Path("data/c2_image.nii"), Path("turned.nii"), Path("fine.nii")], Path())

    expected = nibabel.load("c2_image.mask.nii.gz").get_fdata()
    assert len(np.unique(expected)) == 2
    written = nibabel.load("turned.mask.nii.gz")
    np.testing.assert_array_equal(written.affine, turned.affine)
    np.testing.assert_array_equal(nibabel.as_closest_canonical(written).get_fdata(), expected)
    np.testing.assert_array_equal(nibabel.load("fine.mask.nii.gz").get_fdata()[..., 1::3], expected)


@pytest.mark.parametrize("tool", ["labelme", "cvat", "yolo"])
def test_polygons_are_painted(tool):
    corners = np.array([[13, 11], [43, 11], [43, 37], [13, 37]])
    points = ";".join(f"{x},{y}" for x, y in corners)
    elements = ""
    for number in range(3):
        write_image(f"data/images/{number}.png", noise(number))
        polygon = f'<polygon label="cat" points="{points}"/>'
        elements += f'<image id="{number}" name="{number}.png" width="64" height="64">{polygon}</image>'
        if tool == "labelme":
            shapes = [{"label": "cat", "points": corners.tolist(), "shape_type": "polygon"}]
            Path(f"data/images/{number}.json").write_text(json.dumps({"shapes": shapes, "imagePath": f"{number}.png"}))
        elif tool == "yolo":
            Path("data/labels").mkdir(exist_ok=True)
            Path("data/classes.txt").write_text("cat")
            Path(f"data/labels/{number}.txt").write_text("0 " + " ".join(map(str, corners.ravel() / 64)))
    if tool == "cvat":
        Path("data/annotations.xml").write_text(f"<annotations><version>1.1</version>{elements}</annotations>")
    data = load([])
    assert data.metadata.classes.names == ["background", "cat"]
    (case,) = cases_at(data.train, np.zeros(1, int))
    np.testing.assert_array_equal(data.metadata.classes.read_labels(case), BOX)


def test_a_shape_paints_as_many_pixels_as_its_area():
    assert Shape("box", (4, 2, 24, 12)).mask(64, 32).sum() == 200
    assert Shape("partly outside", (-9, -9, 70, 3)).mask(64, 32).sum() == 192
    notched = np.array([[0, 0], [9, 0], [9, 9], [6, 9], [6, 3], [3, 3], [3, 9], [0, 9]])
    assert polygon_shape("notched", notched).mask(64, 32).sum() == 81 - 18
    circle = polygon_shape("circle", ellipse_points((16, 16), (10, 10)))
    assert circle.mask(64, 32).sum() == pytest.approx(np.pi * 100, abs=3)


def test_roboflows_copies_are_held_out_together():
    for number, name in enumerate(["a_jpg.rf.0f", "a_jpg.rf.1f", "b_jpg.rf.2f"]):
        write_image(f"data/train/{name}.jpg", noise(number))
        write_image(f"data/train/{name}_mask.png", BOX)
    assert TaskParts("unet2d", data_dir="data").data.train.groups.tolist() in ([0, 0], [1])


def test_roboflows_export():
    for number, split in enumerate(["train", "train", "test"]):
        write_image(f"data/{split}/a_jpg.rf.{number}f.jpg", noise(number))
        write_image(f"data/{split}/a_jpg.rf.{number}f_mask.png", THREE)
        Path(f"data/{split}/_classes.csv").write_text("Pixel Value, Class\n0, background\n1, cat\n2, dog")
    data = load([])
    assert data.metadata.classes.names == ["background", "cat", "dog"]
    assert data.eval_is_test


def test_lists_of_names_give_the_splits_and_images_without_masks_are_counted():
    for number in range(4):
        write_image(f"data/JPEGImages/{number}.jpg", noise(number))
    for number in range(3):
        write_image(f"data/SegmentationClass/{number}.png", COLOURS[THREE])
        write_image(f"data/SegmentationObject/{number}.png", BOX)
    Path("data/ImageSets/Segmentation").mkdir(parents=True)
    Path("data/ImageSets/Segmentation/train.txt").write_text("1\n")
    Path("data/ImageSets/Segmentation/val.txt").write_text("0\n2\n")
    data = load([])
    assert (len(data.train), len(data.eval)) == (1, 2)
    assert data.skipped == {"images without masks": 1, "masks that are extra or have no image": 3}


def test_the_masks_of_single_objects_are_joined():
    for number in range(3):
        write_image(f"data/c{number}/images/c{number}.png", noise(number))
        write_image(f"data/c{number}/masks/{'abc'[number]}x.png", THREE == 1)
        write_image(f"data/c{number}/masks/{'abc'[number]}y.png", THREE == 2)
    data = load([])
    (case,) = cases_at(data.train, np.zeros(1, int))
    np.testing.assert_array_equal(data.metadata.classes.read_labels(case), THREE > 0)


def test_numpy_masks_in_a_folder_whose_name_makes_nothing_void():
    Path("data/trainannot").mkdir(parents=True)
    for number in range(3):
        write_image(f"data/train/a{number}.png", noise(number))
        np.save(f"data/trainannot/a{number}.npy", noise(number, (64, 64)) % 12)
    assert load([]).metadata.classes.values == list(range(12))
