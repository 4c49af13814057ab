"""Scoring, the round trip of the ground truth, and the detectors from files to predictions."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import needs_mpirun, on_ranks, sample

import tf_examples
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.data.source import Subset
from tf_examples.jobs import run_export, run_prediction
from tf_examples.models import create_model
from tf_examples.tasks.base import Context, Rows, Totals
from tf_examples.tasks.detection.losses import mask_targets
from tf_examples.tasks.detection.readers import scenes
from tf_examples.tasks.detection.readers.coco import read_json
from tf_examples.tasks.detection.readers.synthetic import synthetic_folder
from tf_examples.tasks.detection.scoring import average_precision, true_entries
from tf_examples.tasks.detection.task import Detection


def opened(family, recipe, **flags):
    task = Detection()
    task.recipe = resolve(Options(model=family, recipe=recipe, **flags))
    splits = task.open(task.recipe, Context(Path("cache")))
    task.attach(create_model(family, **task.model_arguments() | task.recipe.model.arguments))
    return task, splits


def batch_of(task, source, training):
    seeds = np.arange(2 * len(source), dtype=np.int32).reshape(-1, 2)
    rows = {**task.fetch(source, np.arange(len(source)), seeds, training), "seed": seeds}
    examples = [
        task.prepare_example({k: tf.constant(v[n]) for k, v in rows.items()}, training) for n in range(len(source))
    ]
    return {key: tf.stack([each[key] for each in examples]) for key in examples[0]} | {"weight": tf.ones(len(source))}


@pytest.mark.parametrize(("kind", "published"), [("bbox", 0.505), ("segm", 0.320)])
def test_cocos_example_results_get_their_published_scores(kind, published):
    content = json.loads(sample("coco-eval/instances_val2014_100.json").read_text())
    for entry in content["images"]:
        Image.new("L", (entry["width"], entry["height"])).save(entry["file_name"])
    Path("val.json").write_text(json.dumps(content))
    source = scenes.Scenes(scenes.Split([Path("val.json")], lambda: read_json(Path("val.json"))), Path("cache"))
    results = json.loads(sample(f"coco-eval/instances_val2014_fake{kind}100_results.json").read_text())
    truth = [true_entries(source, scene, np.array(source.used), True) for scene in source.scenes]
    found = [[entry for entry in results if entry["image_id"] == scene.name] for scene in source.scenes]
    assert round(average_precision(source.scenes, truth, found, kind)["ap"], 3) == published


def metrics_of(task, found, batch):
    rows = {
        key: np.asarray(value) for key, value in {**found, "scene": batch["scene"], "index": batch["scene"]}.items()
    }
    return task.metrics(Totals(len(rows["scene"]), {}, Rows([rows])))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ssd", "retinanet"])
def test_the_truth_survives_resizing_coding_and_suppression(family):
    settings = ["data.size=[384, 384]", "data.first=20", "data.max_objects=100", "selection.candidates=3000"]
    task, splits = opened(
        family, "quick", data_dir=str(sample("coco")), set=[*settings, "data.stretch=" + str(family == "ssd")]
    )
    batch = batch_of(task, splits.eval, False)
    logits = 20 * tf.one_hot(tf.maximum(0, batch["anchor_classes"]), 81)[..., family != "ssd" :] - 10
    found = task._found({"logits": logits, "deltas": batch["anchor_deltas"]}, batch["extent"], batch["size"])
    assert metrics_of(task, found, batch)["ap50"] >= 0.95


@pytest.mark.slow
def test_masks_survive_cropping_and_pasting():
    task, splits = opened("mask_rcnn", "quick", data_dir=str(sample("coco")), set=["data.max_objects=50"])
    batch = batch_of(task, splits.eval, False)
    regions = batch["boxes"] + tf.tile(batch["boxes"][..., 2:] - batch["boxes"][..., :2], [1, 1, 2]) * [-0.1, 0, 0, 0.1]
    found = {
        "boxes": regions * tf.tile(batch["size"] / batch["extent"], [1, 2])[:, None],
        "classes": batch["classes"] - 1,
    }
    masks = tf.cast(255 * mask_targets(batch["masks"], batch["boxes"], regions, 28), tf.uint8)
    assert metrics_of(task, {**found, "masks": masks, "scores": tf.sign(batch["classes"])}, batch)["mask_ap50"] >= 0.95


@pytest.mark.parametrize("settings", [["data.ssd_crop=true"], ["data.zoom=[0.6, 1.8]", "data.flip_vertically=true"]])
def test_masks_and_boxes_follow_the_augmented_picture(settings):
    """The generated shapes are bright on a dark ground."""
    task, splits = opened("mask_rcnn", "tiny", dataset="synthetic", set=[*settings, "data.size=[128, 128]"])
    batch = batch_of(task, splits.train, True)
    whole = tf.broadcast_to([0.0, 0, 128, 128], batch["boxes"].shape)
    inside = tf.reduce_max(mask_targets(batch["masks"], batch["boxes"], whole, 128), 1).numpy() > 0
    assert inside.mean() > 0.05 and (batch["x"].numpy().min(3)[inside] > 75).mean() > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ssd", "retinanet", "mask_rcnn"])
def test_pictures_without_objects_give_finite_gradients(family):
    task, splits = opened(family, "tiny", dataset="synthetic")
    splits.train.scenes[:2] = [scene._replace(end=scene.start) for scene in splits.train.scenes[:2]]
    batch, model = batch_of(task, Subset(splits.train, np.arange(2)), True), task.detector.model
    with tf.GradientTape() as tape:
        losses = task.losses(model, batch, True)
    assert losses["box"] == 0 < losses["class"] and task.counts(batch)["class"] > 0
    assert 0 < tf.linalg.global_norm(tape.gradient(losses, model.trainable_variables)) < np.inf


@pytest.mark.slow
@needs_mpirun
def test_one_score_on_any_ranks_from_predictions_and_from_the_export():
    data, plain = synthetic_folder(70, Path("cache")), {"data.ssd_crop": False, "data.colour": 0}
    flags = {"recipe": "tiny", "steps": 150, "batch_size": 8, "learning_rate": 0.01, "model_dir": "run", "set": plain}
    metrics = tf_examples.train("ssd", data=data, **flags)["metrics"]
    assert metrics["ap50"] > 0.1
    for ranks in (2, 3):
        (shared,) = on_ranks(ranks, [{"call": "tf_examples:evaluate", "model_dir": "run"}])
        assert shared["examples"] == 7 and shared["metrics"] == pytest.approx(metrics, abs=1e-5)

    results = json.loads(Path(run_prediction(Options(model_dir="run"), [str(data / "val")])["files"][0]).read_text())
    truth = COCO()
    truth.dataset = {"info": {}, **json.loads((data / "val.json").read_text())}
    for number, entry in enumerate(truth.dataset["annotations"], 1):
        entry.update(id=number, iscrowd=0, area=np.prod(entry["bbox"][2:]))
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(metrics["ap"], abs=1e-4)

    run_export(Options(model_dir="run"))
    exported = tf.saved_model.load("run/export/saved_model")
    served = exported.serve(np.asarray(Image.open(data / "val/0.jpg"))[None])
    np.testing.assert_allclose(served["boxes"][0, 0, :2], results[0]["bbox"][:2], atol=1)
