"""Segments new images and volumes. The masks have the same values as the training masks."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.image_files import image_files
from tf_examples.errors import UsageError
from tf_examples.files import written_aside
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.segmentation import decoding
from tf_examples.tasks.segmentation.colours import WHITE, unpack
from tf_examples.tasks.segmentation.config import SegmentationRecipe
from tf_examples.tasks.segmentation.data import SegmentationMetadata, check_shape
from tf_examples.tasks.segmentation.file_names import ANY_MASK_WORD, group_modalities, spaced, stem_of, volume_files
from tf_examples.tasks.segmentation.metrics import draw_overlay
from tf_examples.tasks.segmentation.segmenter import Segmenter, whole_logits
from tf_examples.tasks.segmentation.volumes import Scan, standardise
from tf_examples.tasks.shared import guides
from tf_examples.tasks.shared.image_inputs import is_path, load_image, numeric_array
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.pictures import write_png
from tf_examples.tasks.shared.prediction import output_names, write_rows

_IMAGE = "One image of any size, [height, width, channels] in 0..255: RGB, or for one channel the mean of the colours."
_VOLUME = (
    "One volume of any size, [x, y, z, modalities], in raw values with 0 outside the body. It must have the "
    "orientation and the spacing of `facts.grid`, if there is one."
)
_PROBABILITIES = (
    "[the input's sides, classes], in the order of `class_names`. `facts.classes.values` has each class's mask value."
)
_READ_COLOUR = guides.OPEN_PICTURE + "inputs = [np.asarray(picture, np.float32)]"
_READ_GREY = guides.OPEN_PICTURE + "inputs = [np.asarray(picture, np.float32).mean(-1, keepdims=True)]"
_SHOW_AREAS = """
classes = outputs["probabilities"].argmax(-1)
for index, name in enumerate(description["class_names"]):
    print(name, np.mean(classes == index))
"""


def create_predictor(recipe: SegmentationRecipe, metadata: SegmentationMetadata, model: keras.Model) -> Predictor:
    """Return the predictor for volumes or the one for images, as the recipe's patch asks."""
    if recipe.data.has_volumes:
        return VolumePredictor(recipe, metadata, model)
    return ImagePredictor(recipe, metadata, model)


class SegmentationPredictor(Predictor):
    """What the predictors for images and for volumes share."""

    def __init__(self, recipe: SegmentationRecipe, metadata: SegmentationMetadata, model: keras.Model) -> None:
        super().__init__(model)
        self._recipe = recipe
        self._metadata = metadata
        self._segmenter = Segmenter(model, recipe.data, metadata.channels)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Segment each image or volume, at its own size.

        Args:
            inputs: For a 2-D model: paths of image files, Pillow images, or arrays of pixels in 0..255,
                [height, width(, channels)]. For a 3-D model: paths of NIfTI files or of folders that each hold one
                case's modalities, or arrays of raw values, [x, y, z(, modalities)], on the run's grid.

        Returns:
            For each input a dictionary. Its `mask` has the values of the training masks: [height, width] uint8, or
            [height, width, 3] if those were colours, or [x, y, z] int16. An image also gets an `overlay` to look at. A
            TIFF stack gets `pages` instead, a list of such dictionaries.

        Example:
            >>> (result,) = tf_examples.load("run").predict(["cells.png"])
            >>> result["mask"].shape
            (512, 512)
        """
        results = []
        for position, value in enumerate(require_list(inputs)):
            if not is_path(value):
                results.append(self._predict_array(value, position))
                continue
            try:
                results.append(self._predict_path(Path(value)))
            except UsageError as error:
                raise UsageError(f"input {position}: {error}") from error
        return results

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Write a mask for each image, page or volume. An image gets an overlay too. Namesakes get a table."""
        cases = self._find_cases(paths)
        names = output_names([case.with_name(stem_of(case)) for case in cases])
        masks: list[Path] = []
        rows = []
        for name, files in zip(names, cases.values(), strict=True):
            for mask in self._write_case(files, output, name):
                masks.append(mask)
                rows.append({"file": str(files[0]), "mask": mask.name})
        if names != [stem_of(case) for case in cases]:
            write_rows(rows, output)
        return {"examples": len(masks), "files": [str(path) for path in masks]}

    def serving(self) -> Serving:
        """From one image of any size, as pixels in 0..255 or as a volume's raw values, to each class's probability."""
        settings = self._recipe.data

        def serve(image: tf.Tensor) -> dict[str, tf.Tensor]:
            if settings.has_volumes:
                image = standardise(image)
            return {"probabilities": tf.nn.softmax(whole_logits(self.model, image, settings))}

        # A size that needs two tiles along the first axis, and padding along the others.
        first_side, *other_sides = settings.patch
        shape = [first_side + 5, *(side - 3 for side in other_sides), self._metadata.channels]
        return Serving(serve, [self._segmenter.input_spec], [np.random.default_rng(0).uniform(0, 255, shape)])

    def guide(self) -> Guide:
        names = self._metadata.classes.names
        meanings = {"probabilities": _PROBABILITIES}
        if self._recipe.data.has_volumes:
            return Guide({**meanings, "image": _VOLUME}, names, show=_SHOW_AREAS)
        prepare = _READ_GREY if self._metadata.channels == 1 else _READ_COLOUR
        return Guide({**meanings, "image": _IMAGE + guides.DEEP_PIXELS}, names, prepare=prepare, show=_SHOW_AREAS)

    def _find_cases(self, paths: Sequence[Path]) -> dict[Path, tuple[Path, ...]]:
        files: list[Path] = []
        for path in paths:
            files += self._files_in(path) if path.is_dir() else [path]
        # Numbered pictures are more often frames than channels.
        has_channel_files = self._recipe.data.has_volumes and self._metadata.channels > 1
        return group_modalities(files, self._metadata.channels if has_channel_files else None)

    def _classify(self, image: np.ndarray, name: str) -> np.ndarray:
        check_shape(image.shape, name, self._recipe, self._metadata)
        return self._segmenter(self._metadata.as_model_input(image))

    @abc.abstractmethod
    def _files_in(self, folder: Path) -> list[Path]:
        """The inputs at any depth in a folder. It is an error if there are none."""

    @abc.abstractmethod
    def _predict_path(self, path: Path) -> dict[str, Any]:
        """One item of `predict`, for a path."""

    @abc.abstractmethod
    def _predict_array(self, value: Any, position: int) -> dict[str, Any]:
        """One item of `predict`, for anything else."""

    @abc.abstractmethod
    def _write_case(self, files: Sequence[Path], output: Path, name: str) -> list[Path]:
        """Write the predictions for the files of one case, and return the paths of its masks."""


class ImagePredictor(SegmentationPredictor):
    """Segments images, and the pages of TIFF stacks."""

    def _files_in(self, folder: Path) -> list[Path]:
        files = image_files(folder)
        if not files:
            raise UsageError(f"--input: no images were found in {folder}")
        return files

    def _predict_path(self, path: Path) -> dict[str, Any]:
        pages = [self._segment_page(path, page) for page in range(decoding.count_pages(path))]
        return pages[0] if len(pages) == 1 else {"pages": pages}

    def _predict_array(self, value: Any, position: int) -> dict[str, Any]:
        return self._segment(load_image(value, position, rule=self._metadata.reading.pixel_rule), f"input {position}")

    def _write_case(self, files: Sequence[Path], output: Path, name: str) -> list[Path]:
        page_count = decoding.count_pages(files[0])
        masks = []
        for page in range(page_count):
            result = self._segment_page(files[0], page)
            stem = name if page_count == 1 else f"{name}.{page + 1}"
            masks.append(write_png(output / f"{stem}.mask.png", result["mask"]))
            write_png(output / f"{stem}.overlay.png", result["overlay"])
        return masks

    def _segment_page(self, path: Path, page: int) -> dict[str, Any]:
        pixels = decoding.to_pixels(decoding.read_values(path, page), self._metadata.reading.pixel_rule)
        return self._segment(pixels, str(path))

    def _segment(self, pixels: np.ndarray, name: str) -> dict[str, Any]:
        classes = self._classify(pixels, name)
        values = self._metadata.classes.values
        mask = np.array(values)[classes]
        if self._metadata.has_colours:
            mask = unpack(mask).astype(np.uint8)
        else:
            mask = mask.astype(np.uint16 if max(values) > WHITE else np.uint8)
        return {"mask": mask, "overlay": draw_overlay(pixels, classes, len(values))}


class VolumePredictor(SegmentationPredictor):
    """Segments volumes. A mask that is written has its NIfTI file's shape, affine and header."""

    def _files_in(self, folder: Path) -> list[Path]:
        files = [path for path in volume_files(folder) if not ANY_MASK_WORD.search(spaced(stem_of(path)))]
        if not files:
            raise UsageError(f"--input: no NIfTI volumes were found in {folder}")
        return files

    def _predict_path(self, path: Path) -> dict[str, Any]:
        cases = self._find_cases([path])
        if len(cases) > 1:
            raise UsageError(f"{path} holds {len(cases)} cases; give each as an input of its own")
        (files,) = cases.values()
        return {"mask": self._segment_scan(Scan(files, self._metadata.reading.grid), str(files[0]))}

    def _predict_array(self, value: Any, position: int) -> dict[str, Any]:
        volume = numeric_array(value, position).astype(np.float32)
        if volume.ndim not in (3, 4) or volume.size == 0:
            raise UsageError(f"input {position}: a volume should be [x, y, z, modalities], not {list(volume.shape)}")
        standardised = standardise(volume.reshape(*volume.shape[:3], -1)).numpy()
        return {"mask": self._segment(standardised, f"input {position}")}

    def _write_case(self, files: Sequence[Path], output: Path, name: str) -> list[Path]:
        scan = Scan(files, self._metadata.reading.grid)
        original = scan.reference
        mask = self._segment_scan(scan, str(files[0]))
        nifti = type(original)(mask, original.affine, original.header)
        nifti.set_data_dtype(np.int16)
        path = output / f"{name}.mask.nii.gz"
        with written_aside(path) as scratch:
            nifti.to_filename(scratch)
        return [path]

    def _segment_scan(self, scan: Scan, name: str) -> np.ndarray:
        volume, _ = scan.read()
        return np.array(self._metadata.classes.values, np.int16)[scan.restore(self._classify(volume, name))]

    def _segment(self, volume: np.ndarray, name: str) -> np.ndarray:
        return np.array(self._metadata.classes.values, np.int16)[self._classify(volume, name)]
