"""The formats of annotated images, and the messages for what can be wrong with them."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as mask_tools
from support import sample

from tf_examples import UsageError
from tf_examples.data.readers import Reader
from tf_examples.registry import READERS
from tf_examples.tasks.detection.index import AnnotationIndex
from tf_examples.tasks.detection.masks import encode_mask, parse_segmentation
from tf_examples.tasks.detection.readers.annotations import (
    ANNOTATED_IMAGES,
    Annotations,
    ImageAnnotation,
    ObjectAnnotation,
)
from tf_examples.tasks.detection.readers.splits import find_splits

# Every format below holds the same 20 x 10 image, with one object in the box (4, 2, 12, 6).
MASK = np.pad(np.ones((4, 8), np.uint8), [(2, 4), (4, 8)])
XML = """<?xml version="1.0" encoding="UTF-8"?>
<annotation><size><width>20</width><height>10</height></size><object><name> Möwe </name>
<bndbox><xmin>4</xmin><ymin>2.0</ymin><xmax>12</xmax><ymax>6</ymax></bndbox></object></annotation>"""
COCO_FILE = Path("data/annotations/instances_train2017.json")


def read_splits(folder="data"):
    return [AnnotationIndex(files, Path("cache")) if files else None for files in find_splits(str(folder))]


def read_training_split():
    train, _ = read_splits()
    return train


def write_image(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20, 10)).save(name)


def write_coco(*object_changes, encoding="utf-8", **image_changes):
    write_image("data/train2017/a.jpg")
    usual_object = {"id": 5, "image_id": 7, "category_id": 90, "bbox": [4, 2, 8, 4]}
    content = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 20, "height": 10, **image_changes}],
        "annotations": [usual_object | changes for changes in object_changes],
        "categories": [{"id": 90, "name": "Möwe"}],
    }
    COCO_FILE.parent.mkdir()
    COCO_FILE.with_name("captions_train2017.json").write_text("{}")
    COCO_FILE.write_text(json.dumps(content, ensure_ascii=False), encoding)


def write_voc(text=XML, encoding="utf-8"):
    write_image("data/JPEGImages/a.JPG")
    for name, content in (("Annotations/a.xml", text), ("ImageSets/Main/train.txt", "a\r\n\r\n")):
        Path("data", name).parent.mkdir(parents=True)
        Path("data", name).write_text(content, encoding)


def write_records(path):
    write_image("data/a.jpg")
    png = io.BytesIO()
    Image.fromarray(MASK).save(png, "PNG")
    example = tf.train.Example()
    features = example.features.feature
    features["image/encoded"].bytes_list.value.append(Path("data/a.jpg").read_bytes())
    features["image/width"].int64_list.value.append(20)
    features["image/height"].int64_list.value.append(10)
    features["image/object/mask"].bytes_list.value.append(png.getvalue())
    features["image/object/class/label"].int64_list.value.append(90)
    features["image/object/class/text"].bytes_list.value.append("Möwe".encode())
    for edge, share in {"xmin": 0.2, "ymin": 0.2, "xmax": 0.6, "ymax": 0.6}.items():
        features[f"image/object/bbox/{edge}"].float_list.value.append(share)
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(example.SerializeToString())


def assert_holds_the_one_object(index, with_mask=True):
    (image,) = index.images
    (row,) = index.objects_of(image)
    assert index.categories[index.used_categories[row["category"]]] == "Möwe"
    assert image.read_pixels().shape == (10, 20, 3)
    np.testing.assert_allclose(row["box"], [4, 2, 12, 6], atol=1e-5)
    if with_mask:
        np.testing.assert_array_equal(mask_tools.decode(index.read_mask(image, row)), MASK)


@pytest.mark.parametrize(
    ("segmentation", "encoding"),
    [
        ([[4, 2, 12, 2, 12, 6, 4, 6], [1, 1, 2, 2]], "utf-8-sig"),
        (encode_mask(MASK), "utf-16"),
        ({"size": [10, 20], "counts": [42, *[4, 6] * 7, 4, 84]}, "cp1252"),
    ],
)
def test_cocos_three_forms_of_mask(segmentation, encoding):
    write_coco({"segmentation": segmentation}, encoding=encoding)
    assert_holds_the_one_object(read_training_split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_pascal_voc(encoding):
    write_voc(encoding=encoding)
    assert_holds_the_one_object(read_training_split(), with_mask=False)


def test_cocos_records():
    write_records("data/val-00000-of-00001.tfrecord")
    _, evaluation = read_splits()
    assert_holds_the_one_object(evaluation)


def test_compressed_records():
    write_records("plain")
    Path("data/train.tfrecord.gz").write_bytes(gzip.compress(Path("plain").read_bytes()))
    for _ in range(2):
        assert_holds_the_one_object(read_training_split())


def test_a_file_that_is_named_outright_is_known_by_its_content():
    write_records("records.bin")
    write_coco({})
    renamed_json = COCO_FILE.rename(COCO_FILE.with_suffix(".dat"))
    for files in find_splits(None, "records.bin", str(renamed_json)):
        assert_holds_the_one_object(AnnotationIndex(files, Path("cache")), with_mask=False)


def test_a_registered_reader_adds_a_format(monkeypatch):
    def read_box_files(files):
        images = []
        for file in files:
            box = tuple(map(float, file.read_text().split()))
            images.append(ImageAnnotation(file.stem, file.with_suffix(".jpg"), None, [ObjectAnnotation(box, 1)]))
        return Annotations({1: "Möwe"}, images)

    monkeypatch.setattr(READERS, "_entries", dict(READERS._entries))
    READERS.add("boxes", Reader(lambda path: path.suffix == ".txt", read_box_files), kind=ANNOTATED_IMAGES)
    write_image("data/a.jpg")
    Path("data/a.txt").write_text("4 2 12 6")
    assert_holds_the_one_object(read_training_split(), with_mask=False)


def test_boxes_are_clipped_and_empty_ones_dropped(capsys):
    write_coco({"bbox": [-3, 2, 30, 4]}, {"bbox": [4, 2, 0, 4]}, {"bbox": [25, 2, 3, 4]})
    assert read_training_split().objects["box"].tolist() == [[0, 2, 20, 6]]
    assert "clipped 1 box(es) to their images, and dropped 2" in capsys.readouterr().err


def write_broken_json():
    write_coco()
    COCO_FILE.write_text('{"a"')


def write_two_training_files():
    write_coco()
    COCO_FILE.with_name("more_train.json").write_text(COCO_FILE.read_text())


def write_voc_without_its_image():
    write_voc()
    Path("data/JPEGImages/a.JPG").unlink()


def write_text_as_records():
    Path("data").mkdir()
    Path("data/train.tfrecord").write_text("these are not records")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: write_coco({}, file_name="b.jpg"), "b.jpg is missing"),
        (lambda: write_coco({}, width=30), "a.jpg is 20 x 10, and its annotation says 30 x 10"),
        (lambda: write_coco({"category_id": 3}), "annotation 5 has the unknown category_id 3"),
        (lambda: write_coco({"bbox": [1, 2]}), "annotation 5 is malformed"),
        (lambda: write_coco({"segmentation": {"size": [10, 20], "counts": "ooo1"}}), "runs do not add up"),
        (write_broken_json, "json is broken JSON"),
        (write_two_training_files, "two candidates for one split"),
        (lambda: write_voc(XML[:-5]), "a.xml is not a Pascal VOC annotation"),
        (lambda: write_voc(XML.replace("xmax", "right")), "xmax is missing"),
        (lambda: write_voc('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'), "EntitiesForbidden"),
        (write_voc_without_its_image, "a.jpg is missing"),
        (write_text_as_records, "train.tfrecord is not a TFRecord file"),
    ],
)
def test_what_is_wrong_is_named(write, message):
    write()
    with pytest.raises(UsageError, match=message):
        read_splits()


@given(st.integers(0, 999), st.floats(0, 1))
def test_every_compressed_mask_passes_its_check(seed, share):
    mask = np.random.default_rng(seed).random((30, 70)) < share**4
    segmentation = json.dumps(encode_mask(mask)).encode()
    np.testing.assert_array_equal(mask_tools.decode(parse_segmentation(segmentation, 70, 30)), mask)


@pytest.mark.parametrize(("name", "images", "objects"), [("coco", [50, 30], 700), ("bccd", [80, 20], 1412)])
def test_the_real_samples(name, images, objects):
    indexes = read_splits(sample(name))
    assert [len(index.images) for index in indexes] == images
    assert objects - 2 <= sum(len(index.objects) for index in indexes) <= objects
