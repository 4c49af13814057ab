"""Boxes, and with Mask R-CNN their masks, scored by pycocotools in each picture's own coordinates."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.images import in_parallel
from tf_examples.data.source import Arrays, Source, Splits, Subset
from tf_examples.errors import UsageError, suggest
from tf_examples.files import write_text
from tf_examples.models.detection.detector import Detector, Outputs, Selection
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Task, Totals, weighted_sum
from tf_examples.tasks.detection import views
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.losses import anchor_count, anchor_losses, anchor_targets, region_losses
from tf_examples.tasks.detection.readers.annotations import mask_tools
from tf_examples.tasks.detection.readers.layouts import find_splits
from tf_examples.tasks.detection.readers.scenes import Scene, Scenes
from tf_examples.tasks.detection.readers.synthetic import synthetic_folder
from tf_examples.tasks.detection.scoring import Entry, average_precision, drawn, found_entries, true_entries
from tf_examples.tasks.shared.image_inputs import find_images, read_images
from tf_examples.tasks.shared.image_ops import portable_resize
from tf_examples.tasks.shared.pictures import picture_grid, write_png
from tf_examples.tasks.shared.prediction import output_names

_SHOWN = 4


class Detection(Task):
    recipe: DetectionRecipe

    def restore(self, recipe: Recipe, context: Context) -> None:
        if "class_names" not in context.facts:
            raise UsageError("a detector needs its run's classes; give --model_dir")
        self.facts = dict(context.facts)

    def open(self, recipe: Recipe, context: Context) -> Splits:
        where = self.recipe.data
        if context.data is not None or where.dataset not in (None, "synthetic"):
            raise UsageError("detection reads COCO JSON, COCO TFRecords or Pascal VOC; give --data_dir")
        mask_tools()
        if where.dataset:
            where = where.model_copy(update={"dir": str(synthetic_folder(where.synthetic_examples, context.cache_dir))})
        splits = find_splits(where)
        splits[0] = None if splits[1] and context.facts and not context.training else splits[0]
        sources = [Scenes(split, context.cache_dir, where.skip_bad) if split else None for split in splits]
        self._sources = {source.fingerprint: source for source in sources if source}
        self.facts = dict(context.facts) or self._learn_classes()
        self._classes = {key: self._classes_of(source) for key, source in self._sources.items()}
        return Splits(*(Subset(s, np.arange(len(s))[: where.first]) if s and where.first else s for s in sources))

    def _learn_classes(self) -> dict[str, Any]:
        """Those of the first split. Formats without a list of categories may show further ones in the second."""
        known: dict[Any, str] = {}
        for source in self._sources.values():
            known = known if known and source.origin.suffix.lower() == ".json" else source.categories | known
        if not known:
            raise UsageError("the data has no categories")
        ids = sorted(known, key=lambda key: (isinstance(key, str), key))
        numbered = ids if all(isinstance(key, int) for key in ids) else list(range(1, len(ids) + 1))
        return {"class_names": [known[key] for key in ids], "category_ids": numbered}

    def _classes_of(self, source: Scenes) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.facts["class_names"], 1)}
        names = [source.categories[key] for key in source.used]
        for name in (name for name in names if name not in numbers):
            raise UsageError(f"{source.origin} has the unknown category {name!r}; {suggest(name, numbers)}")
        return np.array([numbers[name] for name in names], np.int32)

    def model_arguments(self) -> dict[str, Any]:
        size = self.recipe.data.size
        return {"num_classes": len(self.facts["class_names"]), **({"input_shape": (*size, 3)} if size else {})}

    def attach(self, model: keras.Model) -> None:
        self.detector = detector = Detector(model, Selection(**self.recipe.selection.model_dump()))
        self._canvas = tuple(detector.first_stage.input_shape[2:0:-1])
        fitting = "sampled" if detector.predicts_masks else "mined" if detector.anchors.background else "focal"
        if self.recipe.loss.kind != fitting:
            raise UsageError(f"{model.name} needs loss.kind={fitting}")
        for source in getattr(self, "_sources", {}).values() if detector.predicts_masks else ():
            if lacking := int(np.sum((source.all_things["outline"][:, 1] == 0) & ~source.all_things["crowd"])):
                raise UsageError(f"{model.name} needs masks, and {lacking:,} object(s) of {source.origin} have none")

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        rows = source.fetch(indices)
        scenes = self._sources[rows["source"][0]]
        if not training:
            self._scored = scenes

        def example(row: int) -> Arrays:
            return self._example(scenes, scenes.scenes[rows["scene"][row]], seeds[row] if training else None)

        examples = list(in_parallel(example, range(len(indices))))
        return {"scene": rows["scene"], **{key: np.stack([each[key] for each in examples]) for key in examples[0]}}

    def _example(self, source: Scenes, scene: Scene, seed: np.ndarray | None) -> Arrays:
        """With a seed, augmented. Crowds are not trained on."""
        settings, size, random = self.recipe.data, (scene.width, scene.height), np.random.default_rng(seed)
        things = source.things(scene)[~source.things(scene)["crowd"]]
        if seed is None:
            view = views.plain_view(size, self._canvas, settings.stretch)
        else:
            view = views.random_view(size, self._canvas, things["box"], settings, random)
        pixels = views.on_canvas(source.pixels(scene), view, self._canvas)
        things = things[views.holds_centres(view.window, things["box"])][: settings.max_objects]
        visible = np.clip(things["box"], np.tile(view.window[:2], 2), np.tile(view.window[2:], 2))
        objects = {"boxes": view.moved(visible), "classes": self._classes[source.fingerprint][things["category"]]}
        if self.detector.predicts_masks:
            side = self.recipe.regions.mask_size
            objects["masks"] = np.zeros((len(things), side, side), np.uint8)
            for mask, thing, box in zip(objects["masks"], things, visible, strict=True):
                mask[:] = view.mirrored(
                    views.cropped_mask(mask_tools().decode(source.outline(scene, thing)), box, side)
                )
        spare = (0, settings.max_objects - len(things))
        return {
            "x": views.jittered(pixels, settings.colour, random) if settings.colour and seed is not None else pixels,
            "extent": view.extent.astype(np.float32),
            "size": np.array(size, np.float32),
            **{key: np.pad(values, [spare, *[(0, 0)] * (values.ndim - 1)]) for key, values in objects.items()},
        }

    def prepare_example(self, example: Batch, training: bool) -> Batch:
        example |= anchor_targets(example, self.detector.anchors, self.recipe.loss)
        if self.detector.predicts_masks:
            count = self.recipe.data.max_objects + self.recipe.selection.proposals
            example["draws"] = tf.random.stateless_uniform([count], example["seed"] + 1, 1, 2)
        return example

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        return dict.fromkeys(("class", "box"), weighted_sum(anchor_count(batch, self.recipe.loss), batch))

    def _losses(self, outputs: Outputs, batch: Batch) -> dict[str, tf.Tensor]:
        terms = anchor_losses(outputs, batch, self.recipe.loss)
        if self.detector.predicts_masks:
            terms |= region_losses(self.detector, outputs, batch, self.recipe.regions)
        return {name: weighted_sum(values, batch) for name, values in terms.items()}

    def _outputs(self, images: tf.Tensor, training: bool) -> Outputs:
        return self.detector.first_stage(tf.cast(images, tf.float32), training=training)

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._losses(self._outputs(batch["x"], training), batch)

    def _found(self, outputs: Outputs, extents: tf.Tensor, sizes: tf.Tensor) -> Batch:
        found = self.detector.postprocess(outputs, extents)
        return {**found, "boxes": found["boxes"] * tf.tile(sizes / extents, [1, 2])[:, None]}

    def _compact(self, found: Batch) -> Batch:
        return found | ({"masks": tf.cast(found["masks"] * 255.0, tf.uint8)} if "masks" in found else {})

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        outputs = self._outputs(batch["x"], False)
        found = self._compact(self._found(outputs, batch["extent"], batch["size"]))
        return Scores(self._losses(outputs, batch), rows={**found, "scene": batch["scene"]})

    def _compared(self, rows: Sequence[Arrays]) -> tuple[list[Scene], list[list[Entry]], list[list[Entry]]]:
        source = self._scored
        scenes, classes = [source.scenes[row["scene"]] for row in rows], self._classes[source.fingerprint]
        truth = [true_entries(source, scene, classes, self.detector.predicts_masks) for scene in scenes]
        return scenes, truth, [found_entries(row, s.width, s.height) for row, s in zip(rows, scenes, strict=True)]

    def metrics(self, totals: Totals) -> dict[str, float]:
        compared = self._compared(list(totals.rows))
        masks = average_precision(*compared, "segm") if self.detector.predicts_masks else {}
        return average_precision(*compared, "bbox") | {f"mask_{name}": value for name, value in masks.items()}

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder:
            draw = functools.partial(drawn, names=self.facts["class_names"], least_score=self.recipe.shown_score)
            rows = [
                [draw(self._scored.pixels(scene), entries) for entries in both]
                for scene, *both in zip(*self._compared(list(totals.rows)[:_SHOWN]), strict=True)
            ]
            write_png(folder / "pictures" / "truth-prediction.png", picture_grid(list(zip(*rows, strict=True)), 400))

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        def prepare(pixels: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            view = views.plain_view(size := pixels.shape[1::-1], self._canvas, self.recipe.data.stretch)
            return pixels, [
                views.on_canvas(pixels, view, self._canvas)[None],
                *np.array([[view.extent], [size]], np.float32),
            ]

        run = tf.function(
            lambda x, *sizes: self._compact(self._found(self._outputs(x, False), *sizes)), autograph=False
        )
        paths, results, files, names = find_images(inputs), [], [output / "results.json"], self.facts["class_names"]
        stems = dict(zip(paths, output_names([path.with_suffix("") for path in paths]), strict=True))
        for path, (pixels, given) in read_images(paths, self.recipe.data.skip_bad, prepare):
            found = {key: values[0].numpy() for key, values in run(*map(tf.constant, given)).items()}
            entries = found_entries(found, pixels.shape[1], pixels.shape[0])
            picture = drawn(pixels, entries, names, self.recipe.shown_score)
            files.append(write_png(output / f"{stems[path]}.boxes.png", picture))
            number = re.fullmatch(r"(?:COCO_\w+_)?([0-9]+)", stems[path])
            about = {"image_id": int(number[1]) if number else stems[path], "file_name": str(path)}
            for entry in entries:
                place = entry["category_id"] - 1
                results.append(
                    {**about, **entry, "category_id": self.facts["category_ids"][place], "label": names[place]}
                )
        write_text(files[0], json.dumps(results))
        return {"examples": len(files) - 1, "files": [str(file) for file in files]}

    def serving(self, model: keras.Model) -> Serving:
        """From pictures of any one size to `Detector.detect`'s outputs, in those pictures' coordinates."""
        canvas, grey = np.array(self._canvas, np.float32), np.array(views.PADDING, np.float32)

        def serve(images: tf.Tensor) -> Batch:
            size = tf.cast(tf.stack([tf.shape(images)[2], tf.shape(images)[1]]), tf.float32)
            scale = canvas / size if self.recipe.data.stretch else tf.reduce_min(canvas / size)
            extent = tf.cast(tf.maximum(1.0, size * scale + 0.5), tf.int32)
            spare = [[0, 0], [0, self._canvas[1] - extent[1]], [0, self._canvas[0] - extent[0]], [0, 0]]
            x = tf.pad(portable_resize(images, extent[1], extent[0], True) - grey, spare) + grey
            outputs = self._outputs(tf.reshape(x, [-1, *self._canvas[::-1], 3]), False)
            return self._found(outputs, tf.cast(extent, tf.float32)[None], size[None])

        example = np.random.default_rng(0).integers(0, 256, [1, self._canvas[1] + 3, self._canvas[0] + 5, 3], np.uint8)
        return Serving(serve, [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")], [example])


TASK = Detection
