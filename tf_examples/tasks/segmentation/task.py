"""A class for each pixel or voxel. It trains on patches, and scores whole images at their own size."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.images import in_parallel
from tf_examples.data.source import Arrays, Source, Splits
from tf_examples.data.splits import existing, matching, pick_splits
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Task, Totals, weighted_sum
from tf_examples.tasks.segmentation.config import SegmentationRecipe
from tf_examples.tasks.segmentation.files import overlay, predict_files
from tf_examples.tasks.segmentation.patches import draw_patch
from tf_examples.tasks.segmentation.readers.cases import Cases
from tf_examples.tasks.segmentation.readers.classes import VOID, MaskClasses, learn_classes
from tf_examples.tasks.segmentation.readers.formats import standardised
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, find_layout, stem_of
from tf_examples.tasks.segmentation.readers.synthetic import synthetic_folder
from tf_examples.tasks.segmentation.tiles import tiled
from tf_examples.tasks.shared.image_ops import portable_resize
from tf_examples.tasks.shared.pictures import picture_grid, write_png
from tf_examples.tasks.shared.prediction import write_confusion

_SHOWN_CASES = 4
_ADAPTIVE_SWITCH = 0.3


class Segmentation(Task):
    recipe: SegmentationRecipe
    compiles_score = False

    def restore(self, recipe: Recipe, context: Context) -> None:
        if "classes" not in context.facts:
            raise UsageError("a segmenter needs its run's classes; give --model_dir")
        self.classes, self._channels = MaskClasses(**context.facts["classes"]), context.facts["channels"]

    def open(self, recipe: Recipe, context: Context) -> Splits:
        settings, axes = self.recipe.data, len(self.recipe.data.patch)
        if axes == 3 and (settings.scale != 1 or settings.resize or settings.zoom != (1, 1)):
            raise UsageError("data.scale, data.resize and data.zoom are for pictures, not volumes")
        if max(settings.flip_axes, default=0) >= axes or (
            settings.transpose and settings.patch[0] != settings.patch[1]
        ):
            raise UsageError(f"data.flip_axes and data.transpose do not suit data.patch={settings.patch}")
        # Whole images differ in size.
        recipe.eval_batch_size = 1
        layout, pairs = self._find(context)
        train, evaluation = (self._cases(each, context) for each in pairs)
        self._sources = {source.fingerprint: source for source in (train, evaluation) if source}
        cases = [case for source in self._sources.values() for case in source.cases]
        if "classes" in context.facts:
            self.restore(recipe, context)
        else:
            names = (
                {value: name for name, value in read_labels(Path(settings.labels)).items()}
                if settings.labels
                else layout.names
            )
            void = layout.void if settings.void is None else settings.void
            self.classes = learn_classes(next(iter(self._sources.values())).cases, names, void, settings.threshold)
            self._channels = max(case.shape[-1] for case in cases)
        for case in cases:
            self._check_shape(case.shape, case.name)
            self.classes.lookup(case)
        self.facts = {"classes": self.classes.model_dump(), "channels": self._channels}
        say(f"classes: {', '.join(self.classes.names)}; their mask values: {self.classes.values}")
        self._shown: list[tuple[Cases, int]] = []
        return Splits(train, evaluation)

    def _find(self, context: Context) -> tuple[Layout, list[list[Pair]]]:
        where = self.recipe.data
        if context.data is not None or where.dataset not in (None, "synthetic"):
            raise UsageError("segmentation reads images and masks from files; give --data_dir")
        layout, pairs = Layout(), [[], []]  # type: tuple[Layout, list[list[Pair]]]
        if where.dataset or (where.dir and not (where.train and where.eval)):
            folder = (
                synthetic_folder(len(where.patch), context.cache_dir)
                if where.dataset
                else existing(str(where.dir), "--data_dir")
            )
            layout = find_layout(folder)
            pairs = [layout.splits.get(name or "", []) for name in pick_splits(layout.splits, folder)]
        for role, pattern in enumerate((where.train, where.eval)):
            if pattern:
                named = [find_layout(path) for path in matching(pattern)]
                layout, pairs[role] = (
                    named[0],
                    [pair for each in named for split in each.splits.values() for pair in split],
                )
        if where.skip_empty:
            pairs[0] = [pair for pair in pairs[0] if pair.mask or pair.is_record]
        return layout, [[] if pairs[1] and not context.training else pairs[0], pairs[1]]

    def _cases(self, pairs: list[Pair], context: Context) -> Cases | None:
        if not pairs:
            return None
        source = Cases(pairs, context.cache_dir)
        # Neighbouring slices of a stack look alike, so they are held out in runs.
        if all((pair.page is not None and not pair.is_record) or stem_of(pair.images[0]).isdecimal() for pair in pairs):
            where = self.recipe.data
            source.groups = (
                np.arange(len(pairs)) * (round(1 / where.holdout) if where.fold is None else where.folds) // len(pairs)
            )
        return source

    def _check_shape(self, shape: Sequence[int], name: object) -> None:
        if len(shape) - 1 != len(self.recipe.data.patch):
            raise UsageError(
                f"{name} has {len(shape) - 1} axes, and {self.recipe.model.name} takes {len(self.recipe.data.patch)}"
            )
        if len(shape) == 4 and shape[-1] != self._channels:
            raise UsageError(f"{name} has {shape[-1]} modalities, not {self._channels}")

    def _with_channels(self, image: np.ndarray) -> np.ndarray:
        image = image.mean(-1, keepdims=True) if image.shape[-1] > self._channels else image
        return np.broadcast_to(image, (*image.shape[:-1], self._channels)).astype(np.float32)

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": (*self.recipe.data.patch, self._channels), "num_classes": len(self.classes.values)}

    def attach(self, model: keras.Model) -> None:
        self._model = model

    def ragged_keys(self, source: Source, training: bool) -> Collection[str]:
        return () if training else ("x", "y")

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        """A patch of each case, or for evaluation the one case, flattened."""
        rows = source.fetch(indices)
        cases, numbers = self._sources[rows["source"][0]], rows["case"].tolist()

        def patch(row: int) -> tuple[np.ndarray, np.ndarray]:
            case, (image, mask) = cases.cases[numbers[row]], cases.arrays(numbers[row])
            values, labels = draw_patch(case, image, mask, self.classes.lookup(case), self.recipe.data, seeds[row])
            return self._with_channels(values), labels

        if training:
            return dict(
                zip("xy", map(np.stack, zip(*in_parallel(patch, range(len(numbers))), strict=True)), strict=True)
            )
        if len(self._shown) < _SHOWN_CASES and (cases, numbers[0]) not in self._shown:
            self._shown.append((cases, numbers[0]))
        image, labels = self._whole(cases, numbers[0])
        return {
            "x": image.reshape(1, -1, self._channels),
            "y": labels.reshape(1, -1),
            "sides": np.array([labels.shape], np.int32),
        }

    def _whole(self, cases: Cases, number: int) -> tuple[np.ndarray, np.ndarray]:
        image, mask = cases.arrays(number)
        return self._with_channels(image), self.classes.lookup(cases.cases[number])[mask]

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        labelled = tf.math.count_nonzero(batch["y"] != VOID, list(range(1, batch["y"].shape.rank)))
        return {"ce": weighted_sum(labelled, batch)}

    def _logits(self, model: keras.Model, patches: tf.Tensor, training: bool) -> tf.Tensor:
        logits = model(patches, training=training)
        return tf.concat([tf.zeros_like(logits), logits], -1) if logits.shape[-1] == 1 else logits

    def _losses(self, logits: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        rows, count = tf.shape(logits)[0], logits.shape[-1]
        # Void is a row of zeros.
        true = tf.one_hot(tf.reshape(batch["y"], [rows, -1]), count)
        labelled, logs = (
            tf.reduce_sum(true, -1, keepdims=True),
            tf.nn.log_softmax(tf.reshape(logits, [rows, -1, count])),
        )
        weights = [1.0, *[self.recipe.loss.foreground_weight] * (count - 1)]
        entropy, found = -tf.reduce_sum(true * weights * logs, [1, 2]), tf.exp(logs) * labelled
        overlap = (2 * tf.reduce_sum(true * found, 1) + 1) / (tf.reduce_sum(true + found**2, 1) + 1)
        terms = {"ce": entropy, "dice": 1 - tf.reduce_mean(overlap[:, 1:], 1)}
        if (kind := self.recipe.loss.kind) == "adaptive":
            mean_entropy = tf.math.divide_no_nan(entropy, tf.reduce_sum(labelled, [1, 2]))
            terms[kind] = tf.where(terms["dice"] < _ADAPTIVE_SWITCH, terms["dice"], mean_entropy)
        return {name: weighted_sum(terms[name], batch) for name in kind.split("+")}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._losses(self._logits(model, batch["x"], training), batch)

    def _whole_logits(self, model: keras.Model, image: tf.Tensor) -> tf.Tensor:
        settings, sides = self.recipe.data, tf.shape(image)[:-1]
        if is_scaled := bool(settings.resize) or settings.scale != 1:
            size = settings.resize or tf.maximum(
                1, tf.cast(tf.cast(sides, tf.float32) * settings.scale + 0.5, tf.int32)
            )
            image = portable_resize(image[None], size[0], size[1], True)[0]
        logits = tiled(lambda tile: self._logits(model, tile, False), image, settings.patch, settings.margin)
        return portable_resize(logits[None], sides[0], sides[1], True)[0] if is_scaled else logits

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = self._whole_logits(model, tf.reshape(batch["x"], [*tf.unstack(batch["sides"][0]), self._channels]))
        count, true = logits.shape[-1], batch["y"][0]
        cells = tf.where(true == VOID, -1, true * count + tf.reshape(tf.argmax(logits, -1, tf.int32), [-1]))
        confusion = tf.cast(tf.math.unsorted_segment_sum(tf.ones_like(cells), cells, count**2), tf.float32)
        return Scores(
            self._losses(logits[None], batch), {"confusion": tf.reshape(confusion, [count, count]) * batch["weight"]}
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Over all pixels together. `dice` and `iou` leave out the first class, which is the background."""
        confusion = totals.sums["confusion"]
        hits, sizes = np.diag(confusion), confusion.sum(0) + confusion.sum(1)
        occurs = sizes > 0
        dice, iou = 2 * hits / np.maximum(sizes, 1), hits / np.maximum(sizes - hits, 1)
        foreground = np.r_[False, occurs[1:]] if occurs[1:].any() else occurs
        means = {"dice": dice[foreground].mean(), "miou": iou[occurs].mean(), "iou": iou[foreground].mean()}
        each = {
            f"dice/{name}": value for name, value, seen in zip(self.classes.names, dice, occurs, strict=True) if seen
        }
        return {**means, "pixel_accuracy": hits.sum() / confusion.sum(), **each}

    def _segmenter(self, model: keras.Model) -> Any:
        signature = [tf.TensorSpec([*[None] * len(self.recipe.data.patch), self._channels])]
        return tf.function(lambda image: tf.argmax(self._whole_logits(model, image), -1), signature, autograph=False)

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder:
            write_confusion(folder, self.classes.names, totals.sums["confusion"])
            segment, draw = (
                self._segmenter(self._model),
                functools.partial(overlay, plain_background=len(self.classes.values) < 4),
            )
            wholes = (self._whole(*shown) for shown in self._shown)
            rows = [[draw(x, y * 0 + VOID), draw(x, y), draw(x, segment(x).numpy())] for x, y in wholes]
            write_png(folder / "pictures" / "image-truth-prediction.png", picture_grid(rows))

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        run = self._segmenter(model)

        def segment(image: np.ndarray, path: Path) -> np.ndarray:
            self._check_shape(image.shape, path)
            return run(self._with_channels(image)).numpy()

        files = predict_files(segment, inputs, output, self.classes.values, len(self.recipe.data.patch) == 3)
        return {"examples": len(files), "files": [str(file) for file in files]}

    def serving(self, model: keras.Model) -> Serving:
        """One image of any size, as pixels in 0..255 or as a volume's raw values."""
        patch = self.recipe.data.patch

        def serve(image: tf.Tensor) -> Batch:
            logits = self._whole_logits(model, standardised(image) if len(patch) == 3 else image)
            return {"probabilities": tf.nn.softmax(logits)}

        example = np.random.default_rng(0).uniform(
            0, 255, [patch[0] + 5, *(side - 3 for side in patch[1:]), self._channels]
        )
        return Serving(serve, [tf.TensorSpec([*[None] * len(patch), self._channels], tf.float32, "image")], [example])


TASK = Segmentation
