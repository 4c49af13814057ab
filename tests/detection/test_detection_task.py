"""Scoring, the round trip of the ground truth, and the detectors from files to predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import needs_mpirun, on_ranks, sample
from task_parts import TaskParts

import tf_examples
from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.data.source import Subset
from tf_examples.jobs import run_export, run_prediction
from tf_examples.tasks.base import Rows, Totals
from tf_examples.tasks.detection.index import AnnotationIndex
from tf_examples.tasks.detection.metrics import ScoredImage, coco_metrics
from tf_examples.tasks.detection.readers.splits import find_splits
from tf_examples.tasks.detection.readers.synthetic import synthetic_folder
from tf_examples.tasks.detection.results import detections_in_images, true_entries
from tf_examples.tasks.detection.source import AnnotatedImages, images_at
from tf_examples.tasks.detection.targets import mask_targets


def batch_of(pipeline, source, training):
    """All of `source` as one batch."""
    count = len(source)
    seeds = np.arange(2 * count, dtype=np.int32).reshape(count, 2)
    rows = {**pipeline.fetch(source, np.arange(count), seeds, training), "seed": seeds}
    examples = []
    for number in range(count):
        example = {key: tf.constant(values[number]) for key, values in rows.items()}
        examples.append(pipeline.prepare_example(example, training))
    batch = {key: tf.stack([example[key] for example in examples]) for key in examples[0]}
    return {**batch, "weight": tf.ones(count)}


def metrics_of(task, detections):
    """The metrics of detections that have a row for each image of the evaluation split."""
    rows = {key: np.asarray(values) for key, values in detections.items()}
    count = len(rows["scores"])
    return task.metrics(Totals(count, {}, Rows([{**rows, "index": np.arange(count)}])))


@pytest.mark.parametrize(("iou_type", "published"), [("bbox", 0.505), ("segm", 0.320)])
def test_cocos_example_results_get_their_published_scores(iou_type, published):
    content = json.loads(sample("coco-eval/instances_val2014_100.json").read_text())
    for entry in content["images"]:
        Image.new("L", (entry["width"], entry["height"])).save(entry["file_name"])
    Path("val.json").write_text(json.dumps(content))
    _, files = find_splits(None, eval_data="val.json")
    index = AnnotationIndex(files, Path("cache"))
    # With these names, each class has its id in COCO, as in the results.
    class_names = [index.categories.get(category_id, "") for category_id in range(1, 91)]

    results = json.loads(sample(f"coco-eval/instances_val2014_fake{iou_type}100_results.json").read_text())
    scored = []
    for image in images_at(AnnotatedImages(index, class_names), np.arange(100)):
        predictions = [entry for entry in results if entry["image_id"] == image.name]
        scored.append(ScoredImage(image, true_entries(image, with_masks=True), predictions))
    assert round(coco_metrics(scored, iou_type)["ap"], 3) == published


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ssd", "retinanet"])
def test_the_truth_survives_resizing_coding_and_suppression(family):
    settings = {
        "data.size": [384, 384],
        "data.first": 20,
        "data.max_objects": 100,
        "data.stretch": family == "ssd",
        "selection.candidates": 3000,
    }
    parts = TaskParts(family, "quick", data_dir=str(sample("coco")), set=settings)
    batch = batch_of(parts.pipeline, parts.data.eval, training=False)
    logits = 20 * tf.one_hot(tf.maximum(0, batch["anchor_classes"]), 81) - 10
    if family != "ssd":
        logits = logits[..., 1:]
    outputs = {"logits": logits, "deltas": batch["anchor_deltas"]}
    detections = detections_in_images(parts.task.detector, outputs, batch["extent"], batch["size"])
    assert metrics_of(parts.task, detections)["ap50"] >= 0.95


@pytest.mark.slow
def test_masks_survive_cropping_and_pasting():
    parts = TaskParts("mask_rcnn", "quick", data_dir=str(sample("coco")), set=["data.max_objects=50"])
    batch = batch_of(parts.pipeline, parts.data.eval, training=False)
    sides = batch["boxes"][..., 2:] - batch["boxes"][..., :2]
    larger_boxes = batch["boxes"] + tf.tile(sides, [1, 1, 2]) * [-0.1, 0, 0, 0.1]
    detections = {
        "boxes": larger_boxes * tf.tile(batch["size"] / batch["extent"], [1, 2])[:, None],
        "classes": batch["classes"] - 1,
        "scores": tf.sign(batch["classes"]),
        "masks": tf.cast(255 * mask_targets(batch["masks"], batch["boxes"], larger_boxes, 28), tf.uint8),
    }
    metrics = metrics_of(parts.task, detections)
    assert metrics["mask_ap50"] >= 0.95
    assert not any(parts.task.lower_is_better[name] for name in metrics)


@pytest.mark.parametrize("settings", [["data.ssd_crop=true"], ["data.zoom=[0.6, 1.8]", "data.flip_vertically=true"]])
def test_masks_and_boxes_follow_the_augmented_image(settings):
    """The generated shapes are bright on a dark ground."""
    parts = TaskParts("mask_rcnn", dataset="synthetic", set=[*settings, "data.size=[128, 128]"])
    batch = batch_of(parts.pipeline, parts.data.train, training=True)
    whole_canvas = tf.broadcast_to([0.0, 0, 128, 128], batch["boxes"].shape)
    masks = mask_targets(batch["masks"], batch["boxes"], whole_canvas, 128)
    is_object = tf.reduce_max(masks, 1).numpy() > 0
    is_bright = batch["x"].numpy().min(3) > 75
    assert is_object.mean() > 0.05
    assert is_bright[is_object].mean() > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ssd", "retinanet", "mask_rcnn"])
def test_images_without_objects_give_finite_gradients(family):
    parts = TaskParts(family, dataset="synthetic")
    images = parts.data.train.index.images
    images[:2] = [image._replace(objects_end=image.objects_start) for image in images[:2]]
    batch = batch_of(parts.pipeline, Subset(parts.data.train, np.arange(2)), training=True)
    task = parts.task
    # As in training. Without it, oneDNN writes out of bounds in the gradients of these very narrow models.
    tf_examples.accelerate(parts.model)
    with tf.GradientTape() as tape:
        losses = task.losses(parts.model, batch, True)
    assert losses["box"] == 0
    assert losses["class"] > 0
    assert task.counts(batch)["class"] > 0
    assert 0 < tf.linalg.global_norm(tape.gradient(losses, parts.model.trainable_variables)) < np.inf


def test_a_model_that_does_not_suit_the_loss_or_the_data_is_refused():
    parts = TaskParts("ssd", dataset="synthetic", set=["loss.kind=focal"])
    with pytest.raises(UsageError, match=r"ssd needs loss\.kind=mined"):
        parts.definition.create_task(parts.recipe, parts.data, parts.model)

    annotations = shutil.copytree(synthetic_folder(20, Path("cache")), Path("data")) / "val.json"
    annotations.write_text(annotations.read_text().replace("segmentation", "unused"))
    parts = TaskParts("mask_rcnn", data_dir="data")
    with pytest.raises(UsageError, match=r"needs masks, and \d+ object.* of .*val\.json have none"):
        parts.definition.create_task(parts.recipe, parts.data, parts.model)


def test_paths_and_arrays_give_what_the_command_writes():
    predictor = TaskParts("retinanet", dataset="synthetic").predictor
    path = synthetic_folder(20, Path("cache")) / "val" / "3.jpg"
    predictor.predict_files([path], Path())
    written = json.loads(Path("results.json").read_text())
    assert {entry["image_id"] for entry in written} == {3}

    from_path, from_array = predictor.predict([path, np.asarray(Image.open(path))])
    assert from_path == {"detections": written}
    for entry in written:
        del entry["file_name"]
        entry["image_id"] = 1
    assert from_array == {"detections": written}

    with pytest.raises(UsageError, match=r"input 1: absent\.jpg"):
        predictor.predict([path, "absent.jpg"])
    with pytest.raises(UsageError, match="takes a list"):
        predictor.predict(path)


def ap_by_pycocotools(annotations_file, results):
    truth = COCO()
    truth.dataset = {"info": {}, **json.loads(annotations_file.read_text())}
    for number, entry in enumerate(truth.dataset["annotations"], 1):
        entry.update(id=number, iscrowd=0, area=np.prod(entry["bbox"][2:]))
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.slow
@needs_mpirun
def test_one_score_on_any_ranks_from_predictions_and_from_the_export():
    data = synthetic_folder(70, Path("cache"))
    flags = {"recipe": "tiny", "steps": 150, "batch_size": 8, "learning_rate": 0.01, "model_dir": "run"}
    metrics = tf_examples.train("ssd", data=data, set={"data.ssd_crop": False, "data.colour": 0}, **flags)["metrics"]
    assert metrics["ap50"] > 0.1
    for ranks in (2, 3):
        (shared,) = on_ranks(ranks, [{"call": "tf_examples:evaluate", "model_dir": "run"}])
        assert shared["examples"] == 7
        assert shared["metrics"] == pytest.approx(metrics, abs=1e-5)

    written = run_prediction(Options(model_dir="run"), [str(data / "val")])
    results = json.loads(Path(written["files"][0]).read_text())
    assert ap_by_pycocotools(data / "val.json", results) == pytest.approx(metrics["ap"], abs=1e-4)

    run_export(Options(model_dir="run"))
    exported = tf.saved_model.load("run/export/saved_model")
    served = exported.serve(np.asarray(Image.open(data / "val/0.jpg"))[None])
    np.testing.assert_allclose(served["boxes"][0, 0, :2], results[0]["bbox"][:2], atol=1)
