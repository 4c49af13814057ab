"""The three formats of annotated pictures, and what is wrong with them."""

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
from tf_examples.config.recipe import DataSection
from tf_examples.tasks.detection.readers.annotations import encoded, run_lengths
from tf_examples.tasks.detection.readers.layouts import find_splits
from tf_examples.tasks.detection.readers.scenes import Scenes

MASK = np.pad(np.ones((4, 8), np.uint8), [(2, 4), (4, 8)])
XML = """<?xml version="1.0" encoding="UTF-8"?>
<annotation><size><width>20</width><height>10</height></size><object><name> Möwe </name>
<bndbox><xmin>4</xmin><ymin>2.0</ymin><xmax>12</xmax><ymax>6</ymax></bndbox></object></annotation>"""


def read(folder="data"):
    return [split and Scenes(split, Path("cache")) for split in find_splits(DataSection(dir=str(folder)))]


def picture(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20, 10)).save(name)


def coco(*changes, encoding="utf-8", **image):
    picture("data/train2017/a.jpg")
    things = [{"id": 5, "image_id": 7, "category_id": 90, "bbox": [4, 2, 8, 4], **change} for change in changes]
    images = [{"id": 7, "file_name": "a.jpg", "width": 20, "height": 10, **image}]
    content = {"images": images, "annotations": things, "categories": [{"id": 90, "name": "Möwe"}]}
    Path("data/annotations").mkdir()
    Path("data/annotations/captions_train2017.json").write_text("{}")
    Path("data/annotations/instances_train2017.json").write_text(json.dumps(content, ensure_ascii=False), encoding)


def voc(text=XML, encoding="utf-8"):
    picture("data/JPEGImages/a.JPG")
    for name, content in (("Annotations/a.xml", text), ("ImageSets/Main/train.txt", "a\r\n\r\n")):
        Path("data", name).parent.mkdir(parents=True)
        Path("data", name).write_text(content, encoding)


def assert_is_the_one_thing(source, with_mask=True):
    (scene,) = source.scenes
    (thing,) = source.things(scene)
    assert source.categories[source.used[thing["category"]]] == "Möwe" and source.pixels(scene).shape == (10, 20, 3)
    np.testing.assert_allclose(thing["box"], [4, 2, 12, 6], atol=1e-5)
    assert not with_mask or (mask_tools.decode(source.outline(scene, thing)) == MASK).all()


@pytest.mark.parametrize(
    ("outline", "encoding"),
    [
        ([[4, 2, 12, 2, 12, 6, 4, 6], [1, 1, 2, 2]], "utf-8-sig"),
        (encoded(MASK), "utf-16"),
        ({"size": [10, 20], "counts": [42, *[4, 6] * 7, 4, 84]}, "cp1252"),
    ],
)
def test_cocos_three_forms_of_mask(outline, encoding):
    coco({"segmentation": outline}, encoding=encoding)
    assert_is_the_one_thing(read()[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_pascal_voc(encoding):
    voc(encoding=encoding)
    assert_is_the_one_thing(read()[0], with_mask=False)


def test_cocos_records():
    picture("data/a.jpg")
    Image.fromarray(MASK).save(png := io.BytesIO(), "PNG")
    values = {"encoded": Path("data/a.jpg").read_bytes(), "width": 20, "height": 10, "object/mask": png.getvalue()}
    values |= {"object/class/label": 90, "object/class/text": "Möwe".encode()}
    values |= {f"object/bbox/{side}": 0.2 if "min" in side else 0.6 for side in ("xmin", "ymin", "xmax", "ymax")}
    kinds = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
    features = {f"image/{key}": {kinds[type(value)]: {"value": [value]}} for key, value in values.items()}
    with tf.io.TFRecordWriter("data/val-00000-of-00001.tfrecord") as writer:
        writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    assert_is_the_one_thing(read()[1])


def test_boxes_are_clipped_and_empty_ones_dropped(capsys):
    coco({"bbox": [-3, 2, 30, 4]}, {"bbox": [4, 2, 0, 4]}, {"bbox": [25, 2, 3, 4]})
    assert read()[0].all_things["box"].tolist() == [[0, 2, 20, 6]]
    assert "clipped 1 box(es) to their images, and dropped 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: coco({}, file_name="b.jpg"), "b.jpg is missing"),
        (lambda: coco({}, width=30), "a.jpg is 20 x 10, and its annotation says 30 x 10"),
        (lambda: coco({"category_id": 3}), "annotation 5 has the unknown category_id 3"),
        (lambda: coco({"bbox": [1, 2]}), "annotation 5 is malformed"),
        (lambda: coco({"segmentation": {"size": [10, 20], "counts": "ooo1"}}), "runs do not add up"),
        (lambda: (coco(), Path("data/annotations/instances_train2017.json").write_text('{"a"')), "json is broken JSON"),
        (lambda: voc(XML[:-5]), "a.xml is not a Pascal VOC annotation"),
        (lambda: voc(XML.replace("xmax", "right")), "xmax is missing"),
        (lambda: voc('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'), "EntitiesForbidden"),
        (lambda: (voc(), Path("data/JPEGImages/a.JPG").unlink()), "its image a.jpg is missing"),
    ],
)
def test_what_is_wrong_is_named(write, words):
    write()
    with pytest.raises(UsageError, match=words):
        read()


@given(st.integers(0, 999), st.floats(0, 1))
def test_every_compressed_mask_passes_its_check(seed, share):
    mask = np.random.default_rng(seed).random((30, 70)) < share**4
    assert (mask_tools.decode(run_lengths(json.dumps(encoded(mask)).encode(), 70, 30)) == mask).all()


@pytest.mark.parametrize(("name", "counts", "things"), [("coco", [50, 30], 700), ("bccd", [80, 20], 1412)])
def test_the_real_samples(name, counts, things):
    sources = read(sample(name))
    assert [len(source) for source in sources] == counts
    assert things - 2 <= sum(len(source.all_things) for source in sources) <= things
