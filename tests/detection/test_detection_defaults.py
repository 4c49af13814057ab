"""The defaults give what the data's author meant: every object, boxes in any format, and today's pictures."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from task_parts import TaskParts

from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.tasks.detection.config import SelectionSection
from tf_examples.tasks.detection.index import AnnotationIndex
from tf_examples.tasks.detection.index_writer import IndexRules
from tf_examples.tasks.detection.metrics import ScoredImage, coco_metrics
from tf_examples.tasks.detection.readers import coco
from tf_examples.tasks.detection.readers.splits import find_splits
from tf_examples.tasks.detection.results import fitted_selection, true_entries
from tf_examples.tasks.detection.source import images_at

SIDE = 200
# The corners of 150 cells, which do not touch.
STARTS = np.mgrid[0:15, 0:10].reshape(2, -1).T * [13, 20] + 2.0
CELLS = np.hstack([STARTS, STARTS + np.array([10, 16])])
SIDES = CELLS[:, 2:] - STARTS
WRITTEN = {
    "xywh": np.hstack([STARTS, SIDES]),
    "xyxy": CELLS,
    "cxcywh": np.hstack([STARTS + SIDES / 2, SIDES]),
}


def write_split(name, boxes, pixels=None, **keys):
    """One image. Each of `keys` has a value for each box."""
    Path("data/images").mkdir(parents=True, exist_ok=True)
    if pixels is None:
        pixels = np.full((SIDE, SIDE), len(name), np.uint8)
    Image.fromarray(pixels).save(f"data/images/{name}.png")
    annotations = []
    for number, box in enumerate(np.asarray(boxes).tolist()):
        others = {key: values[number] for key, values in keys.items()}
        annotations.append({"image_id": 1, "category_id": 1, "bbox": box, **others})
    images = [{"id": 1, "file_name": f"{name}.png", "width": SIDE, "height": SIDE}]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cell"}]}
    Path(f"data/{name}.json").write_text(json.dumps(content))


def training_index(**rules):
    return AnnotationIndex(find_splits("data")[0], Path("cache"), IndexRules(**rules))


def load(*settings):
    return TaskParts("ssd", data_dir="data", set=list(settings))


def test_every_object_of_a_full_image_is_trained_on_and_scored():
    write_split("train", WRITTEN["xywh"])
    write_split("val", WRITTEN["xywh"])
    parts = load("data.ssd_crop=false")
    batch = parts.pipeline.fetch(parts.data.train, np.arange(1), np.zeros((1, 2), int), training=True)
    assert np.count_nonzero(batch["classes"]) == 150
    assert parts.data.skipped == {}
    assert parts.definition.count_classes(parts.data, parts.data.train).counts == [150]
    assert parts.definition.draw_batch(parts.recipe, parts.data, batch).size == (400, 400)
    assert parts.task.detector.selection.most >= 150
    assert parts.predictor._detector.selection == parts.task.detector.selection

    (image,) = images_at(parts.data.eval, np.arange(1))
    truth = true_entries(image, with_masks=False)
    scored = ScoredImage(image, truth, [entry | {"score": 0.9} for entry in truth])
    metrics = coco_metrics([scored], "bbox", parts.task._scored_detections)
    assert [metrics[name] for name in ("ap", "ap50", "ar150")] == pytest.approx([1, 1, 1])
    assert "ar100" not in metrics
    assert metrics.keys() <= parts.task.lower_is_better.keys()


def test_a_users_own_limits_hold_and_are_counted_on_every_run():
    write_split("train", WRITTEN["xywh"])
    write_split("val", [*WRITTEN["xywh"], [5, 5, 0, 5]])
    for _ in range(2):
        assert load("data.max_objects=100", "selection.most=120").data.skipped == {
            "objects beyond data.max_objects=100": 50,
            "objects beyond selection.most=120": 30,
            "empty boxes": 1,
        }
    assert fitted_selection(SelectionSection(most=120, candidates=200), 150).candidates == 200


def test_cocos_own_data_keeps_the_published_selection():
    assert fitted_selection(SelectionSection(), 93) == fitted_selection(SelectionSection(most=100), 93)


@pytest.mark.parametrize("scale", [1, 1 / SIDE])
@pytest.mark.parametrize("layout", WRITTEN)
def test_boxes_are_read_as_they_were_meant(layout, scale):
    write_split("train", WRITTEN[layout] * scale)
    np.testing.assert_allclose(training_index().objects["box"], CELLS)


@pytest.mark.parametrize("witness", ["area", "segmentation"])
def test_areas_and_polygons_decide_where_both_formats_fit(witness):
    values = {"area": [200], "segmentation": [[[10, 20, 20, 20, 20, 40]]]}[witness]
    write_split("train", [[10, 20, 20, 40]], **{witness: values})
    assert training_index().objects["box"].tolist() == [[10, 20, 20, 40]]


def test_a_small_split_has_the_format_of_the_training_split():
    write_split("train", CELLS)
    write_split("val", CELLS[:1])
    (image,) = images_at(load().data.eval, np.arange(1))
    np.testing.assert_allclose(image.boxes, CELLS[:1])


def test_many_boxes_that_fit_in_no_format_are_refused_unless_the_format_is_set():
    write_split("train", WRITTEN["xywh"] * 1.3)
    with pytest.raises(UsageError, match=r"of 150 boxes do not fit their images .* data\.box_format=xywh"):
        training_index()
    assert training_index(box_format="xywh").skipped.keys() == {"boxes clipped to their images", "empty boxes"}


def test_the_index_follows_its_pictures():
    write_split("train", WRITTEN["xywh"][:1])
    picture = Path("data/images/train.png")
    first = training_index(skip_bad=True)
    assert len(training_index().images) == 1

    Image.new("RGB", (SIDE, 120)).save(picture)
    with pytest.raises(UsageError, match="is 200 x 120, and its annotation says 200 x 200"):
        training_index()
    picture.unlink()
    assert training_index(skip_bad=True).skipped == {"bad images": 1}

    Image.new("RGB", (SIDE, SIDE), "red").save("data/train.png")
    repaired = training_index(skip_bad=True)
    assert repaired.skipped == {}
    assert repaired.identities != first.identities


def test_an_images_identity_is_its_content():
    pixels = np.zeros((SIDE, SIDE), np.uint8)
    write_split("train", WRITTEN["xywh"][:1], pixels)
    write_split("val", WRITTEN["xywh"][1:3], pixels)
    train, evaluation = (AnnotationIndex(split, Path("cache")) for split in find_splits("data"))
    assert train.identities.tolist() == evaluation.identities.tolist()


def test_a_split_is_a_test_split_only_if_it_was_found_as_one():
    write_split("train", WRITTEN["xywh"][:1])
    write_split("test", WRITTEN["xywh"][:1])
    assert find_splits("data")[1].is_test
    assert not find_splits("data", eval_data="data/test.json")[1].is_test


def test_a_name_is_one_class_however_its_accents_are_stored():
    Path("data").mkdir()
    for split, name in (("train", "M\u00f6we"), ("val", "Mo\u0308we")):
        Path(f"data/{split}.csv").write_text(f"{split}.png,4,2,12,6,{name}\n", "utf-8")
        Image.new("L", (20, 20), len(split)).save(f"data/{split}.png")
    assert load().data.metadata.class_names == ["M\u00f6we"]


def test_a_file_over_the_limit_is_refused_unread(monkeypatch):
    write_split("train", WRITTEN["xywh"][:1])
    with Path("data/train.json").open("r+b") as file:
        file.truncate(coco.MAX_BYTES + 1)
    monkeypatch.setattr(Path, "open", lambda *_: pytest.fail("the file was opened"))
    with pytest.raises(UsageError, match="larger than the limit of 2048 MB"):
        coco.read_coco_json([Path("data/train.json")])


def test_deep_pictures_get_the_training_splits_range():
    ramp = np.linspace(0, 4095, SIDE * SIDE).reshape(SIDE, SIDE).astype(np.uint16)
    write_split("train", WRITTEN["xywh"][:1], ramp)
    write_split("val", WRITTEN["xywh"][:1], np.full_like(ramp, 1023))
    parts = load()
    (image,) = images_at(parts.data.eval, np.arange(1))
    assert np.unique(image.read_pixels()).tolist() == [64]

    from_file, from_pixels = parts.predictor.predict(["data/images/val.png", image.read_pixels()])
    scores = [entry["score"] for entry in from_file["detections"]]
    assert scores
    assert scores == [entry["score"] for entry in from_pixels["detections"]]


def test_soft_suppression_keeps_the_overlapped_box_with_a_lower_score():
    selection = resolve(Options(model="efficientdet", recipe="reference")).selection
    assert (selection.soft_sigma, selection.least_score) == (0.5, 0)

    write_split("train", WRITTEN["xywh"][:1])
    write_split("val", WRITTEN["xywh"][:1])
    detector = load("selection.soft_sigma=0.5", "selection.overlap=0.3").task.detector
    boxes = np.array([[[0, 0, 10, 10], [0, 0, 10, 5]]], np.float32)
    found = detector._select(boxes, np.array([[[0.9], [0.8]]], np.float32), np.array([[32, 32]], np.float32))
    np.testing.assert_allclose(found["scores"][0], [0.9, 0.8 * np.exp(-0.5)], rtol=1e-6)


def test_roboflows_copies_are_held_out_together():
    Path("data/train").mkdir(parents=True)
    names = [f"p{number // 3}_png.rf.{number:032x}.png" for number in range(6)]
    for number, name in enumerate(names):
        Image.new("L", (20, 20), number).save(f"data/train/{name}")
    Path("data/train/_annotations.csv").write_text("".join(f"{name},4,2,12,6,gull\n" for name in names))
    data = load().data
    assert {tuple(data.train.groups), tuple(data.eval.groups)} == {(0, 0, 0), (1, 1, 1)}
