"""Unpaired translation between two sets of images, with CycleGAN's losses."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.classification import ReadOptions
from tf_examples.data.source import Arrays, Source, Splits
from tf_examples.data.splits import hold_out
from tf_examples.errors import UsageError
from tf_examples.tasks.base import KEEP, MAIN_PART, Batch, Context, Part, Scores, Serving, Task, Totals, weighted_sum
from tf_examples.tasks.image_translation.config import ImageTranslationRecipe
from tf_examples.tasks.image_translation.unpaired import Unpaired, open_domains
from tf_examples.tasks.shared import image_ops
from tf_examples.tasks.shared.image_inputs import find_images, read_images
from tf_examples.tasks.shared.pictures import picture_grid, write_png
from tf_examples.tasks.shared.prediction import output_names

_SHOWN = 6


def _mean(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, [1, 2, 3])


class ImageTranslation(Task):
    recipe: ImageTranslationRecipe

    def open(self, recipe: Recipe, context: Context) -> Splits:
        where = self.recipe.data
        if context.data is not None:
            raise UsageError("CycleGAN reads its images from files; give a path or a data set's name")
        wanted = ReadOptions(context.cache_dir, context.training, skip_bad=where.skip_bad)
        domains = open_domains(where, wanted, where.image_size)
        self._decoders = dict(zip("ab", (domain.decode for domain in domains), strict=True))
        splits: list[Any] = [(domain.train, domain.eval) for domain in domains]
        splits = [pair if pair[1] else hold_out(pair[0], where.holdout, where.split_seed) for pair in splits]
        return Splits(*(Unpaired(a, b) if a and b else None for a, b in zip(*splits, strict=True)))

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": (self.recipe.data.image_size, self.recipe.data.image_size, 3)}

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        assert isinstance(source, Unpaired)
        # The larger set goes round once an epoch, and meets random partners.
        pair = indices, seeds[:, 1] if training else indices
        return source.fetch_each(*(pair if len(source.a) >= len(source.b) else pair[::-1]))

    def prepare_example(self, example: Batch, training: bool) -> Batch:
        settings, prepared = self.recipe.data, {}
        size = settings.image_size
        for number, (domain, decode) in enumerate(self._decoders.items()):
            image = decode({key[2:]: value for key, value in example.items() if key.startswith(f"{domain}/")})
            image = image_ops.resize(image, size + settings.jitter * training, True)
            if training:
                image = tf.image.stateless_random_crop(image, [size, size, 3], example["seed"] + number)
                image = (
                    tf.image.stateless_random_flip_left_right(image, example["seed"] - 1 - number)
                    if settings.flip
                    else image
                )
            prepared[domain] = tf.ensure_shape(image, [size, size, 3])
        return prepared

    def parts(self, model: keras.Model) -> list[Part]:
        def variables(kind: str) -> list[keras.Variable]:
            return [variable for domain in "ab" for variable in model.get_layer(f"{kind}_{domain}").trainable_variables]

        terms = ("fooling", "cycle", *["identity"] * bool(self.recipe.loss.identity))
        return [Part(MAIN_PART, variables("to"), terms), Part("discriminators", variables("judge"), ("judging",))]

    def _forward(self, model: keras.Model, batch: Batch, training: bool) -> tuple[dict[str, tf.Tensor], Batch]:
        weights, pictures, terms = self.recipe.loss, {}, []
        for source, target in ("ab", "ba"):
            forth, back, judge = (model.get_layer(name) for name in (f"to_{target}", f"to_{source}", f"judge_{target}"))
            fake = forth(batch[source], training=training)
            again = back(fake, training=training)
            old = tf.stop_gradient(self._through_pool(model, target, fake, batch) if training else fake)
            each = {
                "fooling": _mean((judge(fake) - 1) ** 2),
                "cycle": weights.cycle * _mean(tf.abs(again - batch[source])) / 127.5,
                "judging": _mean((judge(batch[target]) - 1) ** 2) + _mean(judge(old) ** 2),
            }
            if weights.identity:
                each["identity"] = weights.identity * _mean(tf.abs(forth(batch[target]) - batch[target])) / 127.5
            terms.append(each)
            pictures[source] = tf.stack([batch[source], fake, again], 1)
        return {name: weighted_sum(terms[0][name] + terms[1][name], batch) for name in terms[0]}, pictures

    def _through_pool(self, model: keras.Model, domain: str, fake: tf.Tensor, batch: Batch) -> tf.Tensor:
        """A place in the global batch has slots of its own, so no two replicas write the same one."""
        if not (pools := [layer for layer in model.layers if layer.name == f"pool_{domain}"]):
            return fake
        size, draws = self.recipe.batch_size, batch["seed"][:, "ab".index(domain)]
        slots = tf.cast(batch["place"], tf.int32) + size * (draws // 2 % max(1, pools[0].size // size))
        return pools[0].exchange(tf.stop_gradient(fake), slots, draws % 2 == 0)

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._forward(model, batch, training)[0]

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        losses, pictures = self._forward(model, batch, False)
        errors = sum(_mean(tf.abs(three[:, 2] - three[:, 0])) for three in pictures.values()) / 510
        rows = {"pictures": tf.cast(tf.concat(list(pictures.values()), 1), tf.uint8), KEEP: batch["index"] < _SHOWN}
        return Scores(losses, {"cycle": weighted_sum(errors, batch)}, rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        """The mean distance of a pixel from itself after a round trip, as a share of 255."""
        return {"cycle_error": totals.sums["cycle"] / totals.examples}

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder:
            write_png(
                folder / "pictures" / "original-translated-restored.png",
                picture_grid(list(totals.rows.column("pictures")), 192),
            )

    def _translate(self, model: keras.Model, images: tf.Tensor, target: str) -> tf.Tensor:
        """At the size of training, and then back to each image's own."""
        size, sides = self.recipe.data.image_size, tf.shape(images)
        translated = model.get_layer(f"to_{target}")(
            image_ops.portable_resize(images, size, size, True), training=False
        )
        return image_ops.portable_resize(translated, sides[1], sides[2], True)

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        paths, target, files = find_images(inputs), self.recipe.translate_to, []
        names = dict(zip(paths, output_names([path.with_suffix("") for path in paths]), strict=True))
        for path, pixels in read_images(paths, self.recipe.data.skip_bad, np.asarray):
            translated = self._translate(model, tf.constant(pixels[None]), target)[0].numpy()
            files.append(str(write_png(output / f"{names[path]}.{target}.png", translated.round().astype(np.uint8))))
        return {"examples": len(files), "files": files}

    def serving(self, model: keras.Model) -> Serving:
        example = np.random.default_rng(0).integers(0, 256, [1, 37, 50, 3], np.uint8)
        signature = [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")]
        return Serving(
            lambda images: {f"to_{target}": self._translate(model, images, target) for target in "ab"},
            signature,
            [example],
        )


TASK = ImageTranslation
