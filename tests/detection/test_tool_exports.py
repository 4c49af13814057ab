"""What the annotation tools export. Each data set has a 20 x 10 image with a gull in the box (4, 2, 12, 6)."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_tools

from tf_examples import UsageError
from tf_examples.tasks.detection.index import AnnotationIndex
from tf_examples.tasks.detection.index_writer import IndexRules
from tf_examples.tasks.detection.masks import encode_mask
from tf_examples.tasks.detection.readers.box_tables import read_box_tables
from tf_examples.tasks.detection.readers.splits import find_splits

GULL = ("gull", [4, 2, 12, 6])
MASK = np.pad(np.ones((4, 8), np.uint8), [(2, 4), (4, 8)])
YOLO = "1 0.4 0.4 0.4 0.4\n"
NAMES = "no\ngull\n"
VOC = """<annotation><filename>a.jpg</filename><object><name>gull</name>
<bndbox><xmin>4</xmin><ymin>2</ymin><xmax>12</xmax><ymax>6</ymax></bndbox></object></annotation>"""
CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,20,10,gull,4,2,12,6\n"
CVAT_BOX = '<box label="gull" xtl="4.00" ytl="2.00" xbr="12.00" ybr="6.00" z_order="0"></box>'
RECTANGLE = {"label": "gull", "points": [[12, 2], [4, 6]], "group_id": None, "shape_type": "rectangle"}


def coco(file_name="a.jpg", categories=({"id": 1, "name": "gull"},), **changes):
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [4, 2, 8, 4], **changes}
    return json.dumps(
        {"categories": categories, "images": [{"id": 1, "file_name": file_name}], "annotations": [annotation]}
    )


def cvat(shapes=CVAT_BOX, subsets=("default",)):
    labels = "<label><name>gull</name><type>any</type></label><label><name>beak</name><type>points</type></label>"
    images = [f'<image id="0" name="a.jpg" subset="{name}" width="20" height="10">{shapes}</image>' for name in subsets]
    return f"<annotations><meta><project><labels>{labels}</labels></project></meta>{''.join(images)}</annotations>"


def labelme(shapes=(RECTANGLE,), **changes):
    content = {"shapes": shapes, "imagePath": "a.jpg", "imageData": None, "imageHeight": 10, "imageWidth": 20}
    return json.dumps(content | changes)


def as_base64(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def write(files):
    """None stands for an image. A `*` in a name gives one file for `train` and one for `valid`."""
    for pattern, text in files.items():
        for split in ("train", "valid"):
            path = Path("data", pattern.replace("*", split))
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                Image.new("RGB", (20, 10)).save(path)
            else:
                path.write_text(text.replace("*", split))


def read(files, rules=None):
    write(files)
    return [AnnotationIndex(split, Path("cache"), rules) for split in find_splits("data") if split]


def objects_of(index):
    names = [index.categories[category] for category in index.used_categories]
    return [(names[row["category"]], row["box"].round(4).tolist()) for row in index.objects]


def first_mask(index):
    return mask_tools.decode(index.read_mask(index.images[0], index.objects[0]))


ULTRALYTICS = {"images/*/a.jpg": None, "labels/*/a.txt": YOLO}
ROBOFLOW_YOLO = {"*/images/a.jpg": None, "*/labels/a.txt": YOLO}
WITH_TWO_SPLITS = {
    "roboflow yolo": ROBOFLOW_YOLO
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: [no, gull]"},
    "ultralytics": ULTRALYTICS
    | {"birds.yml": "path: ../sets/birds\ntrain: images/train\nval: [images/valid]\ntest:\nnames:\n  0: x\n  1: gull"},
    "paths of another machine": ROBOFLOW_YOLO
    | {"data.yaml": "train: /content/x/train/images\nval: C:\\x\\valid\\images\nnames: [x, gull]"},
    "cvat ultralytics": ULTRALYTICS
    | {"data.yaml": "train: train.txt\nval: valid.txt\npath: .\nnames: {1: gull}", "*.txt": "data/images/*/a.jpg"},
    "yolo with classes.txt": ULTRALYTICS | {"classes.txt": NAMES},
    "cvat darknet": {
        "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n",
        "obj.names": NAMES,
        "*.txt": "data/obj_*_data/a.jpg\n",
        "obj_*_data/a.jpg": None,
        "obj_*_data/a.txt": YOLO,
    },
    "roboflow darknet": {"*/a.jpg": None, "*/a.txt": YOLO, "*/_darknet.labels": NAMES},
    "roboflow voc": {"*/a.jpg": None, "*/a.xml": VOC, "README.roboflow.txt": "Exported"},
    "voc in mirrored folders": {"images/*/a.jpg": None, "annotations/*/a.xml": VOC},
    "roboflow coco": {"*/a.jpg": None, "*/_annotations.coco.json": coco()},
    "roboflow csv": {"*/a.jpg": None, "*/_annotations.csv": CSV},
    "roboflow retinanet csv": {"*/a.jpg": None, "*/_annotations.csv": "a.jpg,4,2,12,6,gull\n"},
    "roboflow text": {"*/a.jpg": None, "*/_annotations.txt": "a.jpg 4,2,12,6,1\n", "*/_classes.txt": NAMES},
    "csv beside its folders": {"*/a.jpg": None, "*_labels.csv": CSV},
    "cvat project": {"images/*/a.jpg": None, "annotations.xml": cvat(subsets=("train", "valid"))},
    "cvat coco": {"images/*/a.jpg": None, "annotations/instances_*.json": coco()},
    "labelme": {"*/a.jpg": None, "*/a.json": labelme()},
}
WITH_ONE_SPLIT = {
    "label studio yolo": {"images/a.jpg": None, "labels/a.txt": YOLO, "classes.txt": NAMES, "notes.json": "{}"},
    "labelimg yolo": {"a.jpg": None, "a.txt": "1 0,4 0,4 0,4 0,4 0,9\r\n\r\n", "classes.txt": NAMES},
    "old mac line ends": {"a.jpg": None, "a.txt": YOLO, "data.yaml": "train: .\rnames: [x, gull]\r"},
    "csv with exponents": {"a.jpg": None, "boxes.csv": "a.jpg,4.0E+00,2,12,6,gull\n"},
    "one folder named twice": ULTRALYTICS | {"data.yaml": "val: images/train\ntrain: images/train\nnames: [x, gull]"},
    "yolo keypoints": {
        "x/images/a.jpg": None,
        "x/labels/a.txt": "1 0.4 0.4 0.4 0.4 0.5 0.5 2 0.1 0.1 1",
        "x/data.yaml": "train: images\nkpt_shape: [2, 3]\nnames: [x, gull]",
    },
    "cvat task": {"images/a.jpg": None, "annotations.xml": cvat()},
    "cvat voc": {"JPEGImages/x/a.jpg": None, "Annotations/x/a.xml": VOC, "ImageSets/Main/default.txt": "x/a\n"},
    "cvat coco task": {"images/default/a.jpg": None, "annotations/instances_default.json": coco()},
    "coco with a server's paths": {"images/a.jpg": None, "result.json": coco("/srv/upload/1/a.jpg")},
    "labelme renamed": {"test_1.jpg": None, "test_1.json": labelme()},
    "labelme apart": {"photos/a.jpg": None, "json/a.json": labelme(imagePath="..\\photos\\a.jpg")},
    "labelme embedded": {"a.json": labelme(imageData=as_base64(Image.new("RGB", (20, 10))))},
}


@pytest.mark.parametrize("name", WITH_TWO_SPLITS | WITH_ONE_SPLIT)
def test_each_layout_gives_the_gull(name):
    indexes = read((WITH_TWO_SPLITS | WITH_ONE_SPLIT)[name])
    assert [objects_of(index) for index in indexes] == [[GULL]] * (2 if name in WITH_TWO_SPLITS else 1)
    assert len({index.images[0].path for index in indexes}) == len(indexes)
    for index in indexes:
        assert index.images[0].read_pixels().shape == (10, 20, 3)
        assert index.skipped == {}


def test_yolos_splits_can_be_named_outright():
    write(WITH_TWO_SPLITS["cvat ultralytics"])
    for split in find_splits(None, "data/train.txt", "data/images/valid") + find_splits("data/data.yaml"):
        assert objects_of(AnnotationIndex(split, Path("cache"))) == [GULL]


def test_empty_and_missing_label_files_are_background_until_they_are_filled():
    files = {"images/a.jpg": None, "images/b.jpg": None, "images/c.jpg": None, "labels/a.txt": YOLO, "labels/b.txt": ""}
    (index,) = read(files | {"labels/lost.txt": YOLO})
    assert index.object_counts().tolist() == [1, 0, 0]
    assert index.categories == {1: "1"}
    assert index.skipped == {"label files without an image": 1}
    (index,) = read({"labels/c.txt": YOLO})
    assert index.object_counts().tolist() == [1, 0, 1]


@pytest.mark.parametrize("name", ["_annotations.csv", "boxes.csv"])
def test_a_tables_images_without_boxes_are_background(name):
    rows = "a.jpg,4,2,12,6,gull\n" if name.startswith("_") else "b.jpg,,,,,\na.jpg,4,2,12,6,gull\n"
    (index,) = read({"a.jpg": None, "b.jpg": None, name: rows})
    assert index.object_counts().tolist() == [1, 0]


def halves(group):
    left = {"label": "gull", "points": [[4, 2], [8, 2], [8, 6], [4, 6]], "group_id": group}
    return [left, left | {"points": [[8, 2], [12, 2], [12, 6], [8, 6]]}]


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "1 0.2 0.2 0.6 0.2 0.6 0.6 0.2 0.6", "classes.txt": NAMES},
        {"annotations.xml": cvat('<polygon label="gull" points="4,2;12,2;12,6;4,6"/>')},
        {"annotations.xml": cvat('<mask label="gull" rle="0, 32" left="4" top="2" width="8" height="4"/>')},
        {"annotations.xml": cvat('<box label="gull" xtl="6" ytl="0" xbr="10" ybr="8" rotation="90"/>')},
        {"a.json": labelme(halves(group=0))},
        {"a.json": labelme([RECTANGLE | {"shape_type": "mask", "mask": as_base64(Image.new("L", (8, 4), 1))}])},
        {"a.json": coco(segmentation=encode_mask(MASK), iscrowd=1, attributes={"occluded": False})},
    ],
)
def test_outlines_give_a_box_and_a_mask(files):
    (index,) = read({"a.jpg": None} | files)
    assert objects_of(index) == [GULL]
    assert index.object_counts().tolist() == [1]
    np.testing.assert_array_equal(first_mask(index), MASK)


def test_cvats_runs_go_along_the_rows_and_its_points_are_counted():
    shapes = (
        '<mask label="gull" rle="1, 3, 2" left="4" top="2" width="3" height="2"/><points label="beak" points="1,1"/>'
    )
    (index,) = read({"a.jpg": None, "annotations.xml": cvat(shapes)})
    assert np.argwhere(first_mask(index)).tolist() == [[2, 5], [2, 6], [3, 4]]
    assert index.categories == {1: "gull"}
    assert index.skipped == {"points and lines, which have no box": 1}


def test_labelmes_circles_and_ungrouped_polygons():
    circle = {"label": "ball", "points": [[10, 5], [10, 9]], "shape_type": "circle"}
    (index,) = read({"a.jpg": None, "b.jpg": None, "a.json": labelme([circle, *halves(group=None)])})
    assert objects_of(index) == [("ball", [6, 1, 14, 9]), ("gull", [4, 2, 8, 6]), ("gull", [8, 2, 12, 6])]
    assert first_mask(index).sum() == pytest.approx(np.pi * 16, abs=4)
    assert index.skipped == {"images without an annotation file": 1}


@pytest.mark.parametrize("further_keys", [{}, {"file_name": "a.jpg"}])
def test_roboflows_project_is_no_class(further_keys):
    project = {"id": 0, "name": "birds", "supercategory": "none"}
    categories = [project, {"id": 1, "name": "gull", "supercategory": "birds"}]
    (index,) = read({"a.jpg": None, "_annotations.coco.json": coco(categories=categories, **further_keys)})
    assert index.categories == {1: "gull"}


def test_cvats_crowds_can_be_taken_as_written():
    text = coco(segmentation=encode_mask(MASK), iscrowd=1, attributes={"occluded": False})
    (index,) = read({"a.jpg": None, "a.json": text}, IndexRules(crowds="as_written"))
    assert index.objects["is_crowd"].tolist() == [True]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "2 0.4 0.4 0.4 0.4", "classes.txt": NAMES}, "line 1: the class 2 is not among the 2"),
        ({"a.txt": "\n1 8 4 8 4"}, "line 2: YOLO's coordinates are shares"),
        ({"a.txt": "1 0.4 0.4 0.4"}, "should be followed by a box's centre"),
        ({"a.txt": YOLO, "data.yaml": "train: .\nnc: 3\nnames: [x, y]"}, "has 2 names, and says nc: 3"),
        ({"a.txt": YOLO, "data.yaml": "train: .\nval: lost\nnames: [x, y]"}, "`val: lost`, which does not exist"),
        ({"data.yaml": "train: .\nnames: [x, y]"}, "none of the 1 pictures of the split train .* has a label file"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, "CVAT for video"),
        ({"annotations.xml": cvat('<box label="gull"/>')}, "image a.jpg: the attribute 'xtl' is missing"),
        ({"a.json": labelme(), "b.jpg": None, "b.json": "{"}, "b.json is not in LabelMe's format"),
        ({"boxes.csv": CSV.replace("class", "kind")}, "has no column `class`"),
        ({"boxes.csv": CSV + "a.jpg,20,10,gull,4,2,,6"}, "boxes.csv, line 3"),
        ({"boxes.csv": CSV.replace(",", ";").replace("12", "1.200")}, "1.200 may have decimals or a thousands"),
        ({}, "no annotations were found in data"),
    ],
)
def test_what_is_wrong_is_named(files, message):
    with pytest.raises(UsageError, match=message):
        read({"a.jpg": None} | files)


def test_a_table_of_one_class_needs_no_column_for_it():
    write({"training_images/a.jpg": None, "train.csv": "image,xmin,ymin,xmax,ymax\na.jpg,4,2,12,6\n"})
    (image,) = read_box_tables([Path("data/train.csv")]).images
    assert image.path.is_file()
    assert [(box.category, box.box) for box in image.objects] == [("object", (4, 2, 12, 6))]


def test_misnamed_label_files_are_refused_and_not_taken_for_background():
    files = {f"images/a{number}.jpg": None for number in range(4)}
    files |= {f"labels/{name}.txt": YOLO for name in ("a0", "a1", "a2_jpg", "a3_jpg")}
    with pytest.raises(UsageError, match=r"2 of 4 label files match no picture, such as .*a2_jpg.txt.*a2.jpg"):
        read(files)


def test_the_other_splits_label_files_are_no_orphans():
    files = {f"images/*/*{number}.jpg": None for number in range(4)} | {"labels/*0.txt": YOLO, "labels/*1.txt": YOLO}
    assert [index.skipped for index in read(files)] == [{}, {}]


def test_a_bbox_column_holds_a_corner_and_a_size():
    rows = 'image_id,width,height,bbox,source\nb6ab,20,10,"[4.0, 2.0, 8.0, 4.0]",usask_1\n'
    files = {"train/b6ab.jpg": None, "test/c.jpg": None, "train.csv": rows}
    (index,) = read(files | {"sample_submission.csv": "image_id,PredictionString\nc,1.0 0 0 50 50\n"})
    assert objects_of(index) == [("object", [4, 2, 12, 6])]
    with pytest.raises(UsageError, match="line 2: bbox should be"):
        read({"train.csv": rows.replace(", 4.0]", "]")})
