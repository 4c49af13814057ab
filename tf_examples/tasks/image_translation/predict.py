"""Translates new images."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.models.generative.cyclegan import DOMAINS, GENERATOR_NAMES
from tf_examples.tasks.image_translation.config import ImageTranslationRecipe
from tf_examples.tasks.image_translation.data import TranslationMetadata
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.shared import guides
from tf_examples.tasks.shared.image_inputs import find_images, load_image, read_images
from tf_examples.tasks.shared.image_ops import portable_resize
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.pictures import write_png
from tf_examples.tasks.shared.prediction import output_names

_IMAGES_SPEC = tf.TensorSpec([None, None, None, 3], tf.uint8, "images")


class ImageTranslationPredictor(Predictor):
    """Translates images of any size into the recipe's `translate_to` domain."""

    def __init__(self, recipe: ImageTranslationRecipe, metadata: TranslationMetadata, model: keras.Model) -> None:
        super().__init__(model)
        self._settings = recipe.data
        self._rule = metadata.rule
        self._target = recipe.translate_to

        def translate(images: tf.Tensor) -> tf.Tensor:
            return self._translate_batch(images, self._target)

        self._traced_translate = tf.function(translate, input_signature=[_IMAGES_SPEC], autograph=False)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Translate each image.

        Args:
            inputs: Paths of image files, Pillow images, or arrays of pixels in 0..255, [height, width(, channels)].

        Returns:
            For each input a dictionary with the translated `image`, [height, width, 3] uint8, and its `domain`.

        Example:
            >>> (result,) = tf_examples.load("run").predict(["horse.jpg"])
            >>> PIL.Image.fromarray(result["image"]).save("zebra.png")
        """
        results = []
        for position, value in enumerate(require_list(inputs)):
            pixels = load_image(value, position, rule=self._rule)
            results.append({"image": self._translate(pixels), "domain": self._target})
        return results

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Write each image's translation as `<name>.<domain>.png`."""
        image_paths = find_images(paths)
        names = output_names([path.with_suffix("") for path in image_paths])
        name_of = dict(zip(image_paths, names, strict=True))
        files = []
        for path, pixels in read_images(image_paths, self._settings.skip_bad, np.asarray, self._rule):
            files.append(write_png(output / f"{name_of[path]}.{self._target}.png", self._translate(pixels)))
        return {"examples": len(files), "files": [str(file) for file in files]}

    def serving(self) -> Serving:
        """From a batch of images of any one size to both of their translations, `to_a` and `to_b`."""

        def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
            return {f"to_{target}": self._translate_batch(images, target) for target in DOMAINS}

        example = np.random.default_rng(0).integers(0, 256, [1, 37, 50, 3], np.uint8)
        return Serving(serve, [_IMAGES_SPEC], [example])

    def guide(self) -> Guide:
        meanings = {"images": guides.IMAGES + guides.DEEP_PIXELS}
        for target in DOMAINS:
            meanings[f"to_{target}"] = f"The images in the manner of domain {target}: RGB in 0..255, at their own size."
        show = 'Image.fromarray(outputs["to_b"][0].round().astype(np.uint8)).save("to_b.png")'
        return Guide(meanings, prepare=guides.READ_IMAGES, show=show)

    def _translate(self, pixels: np.ndarray) -> np.ndarray:
        translated = self._traced_translate(pixels[None])[0]
        return translated.numpy().round().astype(np.uint8)

    def _translate_batch(self, images: tf.Tensor, target: str) -> tf.Tensor:
        """Translate at the size of training, and then resize back to the images' own."""
        size = self._settings.image_size
        shape = tf.shape(images)
        generator = self.model.get_layer(GENERATOR_NAMES[target])
        translated = generator(portable_resize(images, size, size, antialias=True), training=False)
        return portable_resize(translated, shape[1], shape[2], antialias=True)
