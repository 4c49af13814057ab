"""One class for each image, or for each row of a caller's arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.families import CUSTOM
from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.data.classification import LabelledImages, ReadOptions, builtin, open_labelled_images
from tf_examples.data.classification.from_memory import read_from_memory
from tf_examples.data.classification.labelled import names_by_index, numbered
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.images import Window
from tf_examples.data.in_memory import model_inputs
from tf_examples.data.source import Arrays, Source, Splits, Stream
from tf_examples.errors import UsageError
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.preprocessing import preprocessing
from tf_examples.models.convert.tensors import read_settings
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Task, Totals, weighted_sum
from tf_examples.tasks.image_classification import augmentation
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe
from tf_examples.tasks.regression.task import input_shape_of, per_example_loss
from tf_examples.tasks.shared import image_ops
from tf_examples.tasks.shared.image_inputs import find_images, read_images
from tf_examples.tasks.shared.prediction import top_classes, write_confusion, write_rows

DEFAULT_SIZE = 224
_PREDICTION_BATCH = 32
_MOST_CLASSES_DRAWN = 40
_PARTNER = "partner/"


def _partner_of(batch: Batch) -> Batch:
    return {key.removeprefix(_PARTNER): value for key, value in batch.items() if key.startswith(_PARTNER)}


class ImageClassification(Task):
    recipe: ImageClassificationRecipe

    def open(self, recipe: Recipe, context: Context) -> Splits:
        settings, self._mixes = self.recipe.data, bool(self.recipe.augment.mixup or self.recipe.augment.cutmix)
        self._adopt_preprocessing(context)
        self._loss = per_example_loss(context.loss) if context.loss else None
        self._data = data = self._read(context)
        splits = Splits(data.train, data.eval)
        self.class_names = self._class_names(context)
        self.facts = {"class_names": self.class_names}

        # A caller's own model gets the caller's own arrays untouched, and they need not be images.
        self._untouched = context.data is not None and recipe.family == CUSTOM and settings.image_size is None
        if self._mixes and (self._untouched or self._loss or isinstance(data.train, Stream)):
            raise UsageError(
                "MixUp and CutMix need the usual loss, and images with random access and a data.image_size"
            )
        if self._untouched:
            self._input_shape = input_shape_of(splits)
            self.facts["array_shape"] = data.shape
            return splits
        if data.shape and not (len(data.shape) == 2 or (len(data.shape) == 3 and data.shape[2] <= 4)):
            raise UsageError(f"data: images should be [height, width, channels], not {list(data.shape)}")
        self._size = settings.image_size or context.facts.get("image_size") or min((data.shape or [DEFAULT_SIZE])[:2])
        if settings.image_size is None:
            self.facts["image_size"] = self._size
        self._input_shape = (self._size, self._size, 3)
        if data.shape is None or settings.crop == "resized":
            self.prepare_example = self._decode_and_crop
        return splits

    def restore(self, recipe: Recipe, context: Context) -> None:
        settings, facts = self.recipe.data, context.facts
        self._adopt_preprocessing(context)
        self.class_names = facts.get("class_names") or self._checkpoint_classes() or numbered(settings.num_classes or 0)
        is_unnamed = not facts or self.class_names == numbered(len(self.class_names))
        if settings.labels and is_unnamed and (not facts or Path(settings.labels).exists()):
            self.class_names = names_by_index(read_labels(Path(settings.labels)), len(self.class_names))
        self._untouched = "array_shape" in facts
        self._size = settings.image_size or facts.get("image_size") or DEFAULT_SIZE
        self._input_shape = tuple(facts["array_shape"] or ()) if self._untouched else (self._size, self._size, 3)

    def _adopt_preprocessing(self, context: Context) -> None:
        """Training keeps the recipe's image size, since weights are often tuned at another."""
        own = preprocessing(self.recipe.model.weights)
        left_out = ("mean", "std", *["image_size"] * context.training)
        self.recipe.adopt("data", {key: value for key, value in own.items() if key not in left_out})

    def _checkpoint_classes(self) -> list[str]:
        config = read_settings(locate(self.recipe.model.weights)) if self.recipe.model.weights else {}
        names = config.get("id2label", {})
        return [str(names.get(key, key)) for key in numbered(len(names) or config.get("num_classes", 0))]

    def _read(self, context: Context) -> LabelledImages:
        settings = self.recipe.data
        known = context.facts.get("class_names", [])
        count = settings.num_classes or self.recipe.model.arguments.get("num_classes") or len(known) or None
        if context.data is not None:
            splits = super().open(self.recipe, context)
            input_shape_of(splits)
            return read_from_memory(splits, count)
        if settings.dataset == "digits":
            return builtin.digits()
        if settings.dataset == "synthetic":
            size = settings.image_size or DEFAULT_SIZE
            return builtin.synthetic(settings.synthetic_examples, size, count or (1000 if size > 64 else 10))
        classes = {name: index for index, name in enumerate(known)} or None
        if settings.labels and (Path(settings.labels).exists() or not known):
            classes = read_labels(Path(settings.labels))
        wanted = ReadOptions(
            context.cache_dir, context.training, classes, count, settings.first_label, settings.skip_bad
        )
        return open_labelled_images(settings, wanted)

    def _class_names(self, context: Context) -> list[str]:
        found, known = self._data.class_names, context.facts.get("class_names")
        if known and len(found) > len(known):
            raise UsageError(f"the data has {len(found)} classes, and the run was trained on {len(known)}")
        count = self.recipe.data.num_classes or len(found)
        if count < len(found):
            raise UsageError(f"data.num_classes={count}, but the data has {len(found)} classes")
        return known or found + numbered(count)[len(found) :]

    def model_arguments(self) -> dict[str, Any]:
        classes = {"num_classes": len(self.class_names)} if self.class_names else {}
        return {"input_shape": self._input_shape, **classes}

    def attach(self, model: keras.Model) -> None:
        last = model.layers[-1] if model.layers else None
        self._gives_probabilities = (
            isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) is keras.activations.softmax
        )
        if not self.class_names:
            self.class_names = numbered(model.output_shape[-1])
        self.facts["class_names"] = self.class_names

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        rows = source.fetch(indices)
        if training and self._mixes:
            partners, mixture = augmentation.draw_mixtures(seeds, len(source), self.recipe.augment)
            partner = {**source.fetch(partners), "seed": seeds[:, ::-1]}
            rows |= {**mixture, **{_PARTNER + key: column for key, column in partner.items()}}
        return rows

    def _decode_and_crop(self, example: Batch, training: bool) -> Batch:
        settings = self.recipe.data
        window: Window | None = None
        if training and settings.crop == "resized":
            how = {"seed": example["seed"], "area": settings.crop_area, "aspect": settings.crop_aspect}
            window = functools.partial(image_ops.random_window, **how)
        elif not settings.eval_stretch:
            window = functools.partial(image_ops.centre_window, share=settings.eval_crop)
        image = self._data.decode(example, window)
        image = image if image.shape[2:] == [3] else image_ops.as_rgb(image[None])[0]
        # While the pixels are still bytes, which reverse faster.
        if training and self._flips_each_example():
            image = image_ops.mirrored_at_random(image, example["seed"])
        prepared = {"x": self._resized(image), "y": example["y"], "seed": example["seed"]}
        if partner := _partner_of(example):
            prepared |= {_PARTNER + key: value for key, value in self._decode_and_crop(partner, training).items()}
            prepared["mixture"] = example["mixture"]
        return prepared

    def _flips_each_example(self) -> bool:
        """Which is cheaper than in the batch, unless the images are shifted there anyway."""
        settings = self.recipe.data
        return bool(self.prepare_example) and settings.flip and self._data.can_flip and settings.crop != "shift"

    def _middle(self, images: tf.Tensor) -> tf.Tensor:
        settings = self.recipe.data
        return images if settings.eval_stretch else image_ops.centre_square(images, settings.eval_crop)

    def _resized(self, images: tf.Tensor) -> tf.Tensor:
        return image_ops.resize(images, self._size, self.recipe.data.antialias, self.recipe.data.interpolation)

    def prepare_batch(self, batch: Batch, training: bool) -> Batch:
        settings = self.recipe.data
        batch = {**batch, "label": self._checked_labels(batch["y"])}
        if self._untouched:
            return batch
        images = batch["x"]
        if self.prepare_example is None:
            images = self._resized(self._middle(image_ops.as_rgb(images)))
        pixels, flip = settings.shift_pixels if settings.crop == "shift" else 0, settings.flip and self._data.can_flip
        if training and (pixels or flip) and not self._flips_each_example():
            images = image_ops.shift_and_flip(images, batch["seed"], pixels, flip)
        if training:
            images = augmentation.distort(images, batch["seed"], self.recipe.augment)
        if partner := _partner_of(batch):
            partner = self.prepare_batch(partner, training)
            images, share = augmentation.mixed(images, partner["x"], batch["mixture"])
            return {
                "x": images,
                "label": batch["label"],
                "other_label": partner["label"],
                "other_share": share[:, None],
            }
        return {**batch, "x": images}

    def _checked_labels(self, targets: tf.Tensor) -> tf.Tensor:
        if targets.shape.rank == 2 and targets.shape[1] != 1:
            return tf.argmax(targets, axis=1, output_type=tf.int32)
        labels = tf.cast(tf.reshape(targets, [-1]), tf.int32)
        count = len(self.class_names)
        tf.debugging.Assert(tf.reduce_all((labels >= 0) & (labels < count)), [f"a label is outside 0..{count - 1}"])
        return labels

    def _forward(self, model: keras.Model, batch: Batch, training: bool) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        outputs = tf.cast(model(model_inputs(batch), training=training), tf.float32)
        if outputs.shape.rank != 2 or outputs.shape[1] < len(self.class_names):
            raise UsageError(
                f"the model gives {outputs.shape[1:]} values an example, for {len(self.class_names)} classes"
            )
        if self._loss:
            return outputs, {"loss": weighted_sum(self._loss(batch["y"], outputs), batch)}
        logits = self._logits(outputs)
        smoothing = self.recipe.loss.label_smoothing if training else 0.0
        targets = tf.one_hot(batch["label"], logits.shape[1])
        if "other_label" in batch:
            targets += batch["other_share"] * (tf.one_hot(batch["other_label"], logits.shape[1]) - targets)
        targets = targets * (1 - smoothing) + smoothing / logits.shape[1]
        return outputs, {"loss": weighted_sum(tf.nn.softmax_cross_entropy_with_logits(targets, logits), batch)}

    def _logits(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.math.log(outputs + 1e-30) if self._gives_probabilities else outputs

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._forward(model, batch, training)[1]

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        outputs, losses = self._forward(model, batch, False)
        labels, weight, count = batch["label"], batch["weight"], len(self.class_names)
        # Ties go to the lower index, as with argmax, so that equal outputs are not all counted right.
        best = tf.math.top_k(outputs, min(5, outputs.shape[1])).indices
        hits = tf.cast(tf.equal(best, labels[:, None]), tf.float32) * weight[:, None]
        sums = {
            "right": tf.math.unsorted_segment_sum(hits[:, 0], labels, count),
            "seen": tf.math.unsorted_segment_sum(weight, labels, count),
            "top5": tf.reduce_sum(hits),
        }
        if count <= _MOST_CLASSES_DRAWN:
            sums["confusion"] = tf.matmul(
                tf.one_hot(labels, count) * weight[:, None], tf.one_hot(best[:, 0], count), True
            )
        return Scores(losses, sums)

    def metrics(self, totals: Totals) -> dict[str, float]:
        sums = totals.sums
        return {
            "accuracy": sums["right"].sum() / totals.examples,
            "top5_accuracy": sums["top5"].sum() / totals.examples,
        }

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder and "confusion" in totals.sums:
            write_confusion(folder, self.class_names, totals.sums["confusion"])
        if not self.recipe.per_class_accuracy:
            return
        width = max(map(len, self.class_names))
        say("accuracy per class")
        for name, right, seen in zip(self.class_names, totals.sums["right"], totals.sums["seen"], strict=True):
            if seen:
                say(f"  {name:<{width}}  {right / seen:6.1%}  ({right:.0f} of {seen:.0f})")

    def _classify(self, model: keras.Model, inputs: tf.Tensor) -> Batch:
        outputs = tf.cast(model(inputs, training=False), tf.float32)
        logits = self._logits(outputs)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        if self._untouched:
            raise UsageError("this model was trained on arrays of your own, not on image files; load its model.keras")
        signature = [tf.TensorSpec([None, *self._input_shape])]
        classify = tf.function(
            lambda x: self._classify(model, x)["probabilities"], input_signature=signature, autograph=False
        )
        images = read_images(find_images(inputs), self.recipe.data.skip_bad, lambda x: self._resized(self._middle(x)))
        size = self.recipe.eval_batch_size or min(self.recipe.batch_size, _PREDICTION_BATCH)

        def rows() -> Iterator[dict[str, Any]]:
            while batch := list(itertools.islice(images, size)):
                paths, pixels = zip(*batch, strict=True)
                for path, probabilities in zip(paths, classify(tf.stack(pixels)).numpy(), strict=True):
                    yield {"file": str(path), **top_classes(probabilities, self.class_names, self.recipe.top_k)}

        return write_rows(rows(), output)

    def serving(self, model: keras.Model) -> Serving:
        random, settings = np.random.default_rng(0), self.recipe.data
        if self._untouched:
            if not self._input_shape:
                raise UsageError("a model with several inputs has no export; load its model.keras and export that")
            spec = tf.TensorSpec([None, *self._input_shape], tf.float32, "inputs")
            example = random.random([2, *self._input_shape], np.float32)
            return Serving(lambda inputs: self._classify(model, inputs), [spec], [example])

        def serve(images: tf.Tensor) -> Batch:
            how = (self._size, self._size, settings.antialias, settings.interpolation)
            return self._classify(model, image_ops.portable_resize(self._middle(images), *how))

        pixels = random.integers(0, 256, [2, self._size + 9, 2 * self._size, 3], np.uint8)
        return Serving(serve, [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")], [pixels])


TASK = ImageClassification
