"""Classification on a table, with a wide part over categories, buckets and crosses, and a deep part beside it."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.delimited import column_key
from tf_examples.errors import UsageError, suggest
from tf_examples.tasks.base import MAIN_PART, Batch, Part
from tf_examples.tasks.click_prediction.config import ClickRecipe
from tf_examples.tasks.table_classification.task import TableClassification

_PRIME = 1_000_003


class ClickPrediction(TableClassification):
    recipe: ClickRecipe

    @functools.cached_property
    def _sizes(self) -> dict[str, int]:
        """The number of ids of each category, then of each number that has buckets."""
        buckets = {name: len(kind.edges) + 2 for name, kind in self.schema.numeric.items() if kind.edges}
        return {name: kind.size for name, kind in self.schema.categorical.items()} | buckets

    @functools.cached_property
    def _crosses(self) -> list[list[str]]:
        sizes = self._sizes
        if self.recipe.crosses is None:
            pairs = sorted(
                itertools.combinations(self.schema.categorical, 2), key=lambda pair: sizes[pair[0]] * sizes[pair[1]]
            )
            return [list(pair) for pair in pairs[: self.recipe.automatic_crosses]]
        crosses = [[column_key(name) for name in cross] for cross in self.recipe.crosses if cross]
        for name in set().union(*crosses) - sizes.keys():
            raise UsageError(
                f"crosses: {name} is no category, and no number with data.quantiles; {suggest(name, sizes)}"
            )
        return crosses

    def model_arguments(self) -> dict[str, Any]:
        recipe, classes = self.recipe, len(self.schema.classes or ())
        if not self._sizes:
            raise UsageError("the table has no categories, so the wide part needs buckets: set data.quantiles")
        return {
            "units": 1 if classes == 2 else classes,
            "numbers": 1 + 2 * len(self.schema.numeric),
            "embeddings": [
                (size, recipe.embedding_widths.get(name, recipe.embedding_width)) for name, size in self._sizes.items()
            ],
            "wide_size": sum(self._sizes.values()) + len(self._crosses) * recipe.cross_buckets,
        }

    def inputs(self, batch: Batch) -> Batch:
        ids = {name: batch["categories"][:, place] for place, name in enumerate(self.schema.categorical)}
        for place, (name, kind) in enumerate(self.schema.numeric.items()):
            if kind.edges:
                # A missing value reaches not even the first edge.
                reached = batch["numbers"][:, place, None] >= np.array([-np.inf, *kind.edges], np.float32)
                ids[name] = tf.reduce_sum(tf.cast(reached, tf.int32), 1)
        crossed, buckets = [], self.recipe.cross_buckets
        for cross in self._crosses:
            hashed = functools.reduce(
                lambda so_far, name: (so_far * _PRIME + tf.cast(ids[name], tf.int64)) % (2**31 - 1), cross, 0
            )
            crossed.append(tf.cast(hashed * _PRIME % (2**31 - 1) % buckets, tf.int32))
        starts = np.cumsum([0, *self._sizes.values(), *[buckets] * len(crossed)])[:-1].astype(np.int32)
        return {
            "numbers": tf.pad(self.scaled_numbers(batch["numbers"]), [[0, 0], [1, 0]], constant_values=1),
            "deep_ids": tf.stack(list(ids.values()), 1),
            "wide_ids": tf.stack([*ids.values(), *crossed], 1) + starts,
        }

    def parts(self, model: keras.Model) -> list[Part]:
        def variables(wide: bool) -> list[keras.Variable]:
            return [
                v for layer in model.layers if layer.name.startswith("wide") == wide for v in layer.trainable_variables
            ]

        return [Part(MAIN_PART, variables(False)), Part("wide", variables(True))]


TASK = ClickPrediction
