"""What the tasks of the five encoders share: their inputs, and learning from a teacher."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.text.rows import Row, padded
from tf_examples.data.text.tokenizer import load_tokenizer
from tf_examples.errors import UsageError
from tf_examples.models import create_model
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import read_settings, run_arguments
from tf_examples.tasks.base import Batch, Context, Serving
from tf_examples.tasks.shared.text.text_task import TextTask

INPUTS = ("token_ids", "mask", "token_types")


def encoder_row(ids: list[int], types: list[int]) -> dict[str, Any]:
    return {"token_ids": ids, "token_types": types, "mask": [1] * len(ids)}


def stacked(rows: Sequence[Row], keys: Sequence[str] = INPUTS) -> Batch:
    return {key: tf.constant(padded([row[key] for row in rows])) for key in keys}


def run(model: keras.Model, batch: Batch, training: bool) -> Any:
    return model({name: batch[name] for name in model.input}, training=training)


class EncoderTask(TextTask):
    teacher: keras.Model | None = None
    _teaches = False

    def model_arguments(self) -> dict[str, Any]:
        return {**super().model_arguments(), "task": self.recipe.task}

    def attach(self, model: keras.Model) -> None:
        embeddings, data = model.get_layer("embeddings"), self.recipe.data
        if data.max_length > (room := embeddings.tables["position"].input_dim - embeddings.offset):
            raise UsageError(f"data.max_length={data.max_length}, but the model has {room} positions")
        if self.tokenizer.size > (words := embeddings.tables["word"].input_dim):
            raise UsageError(f"the tokenizer has {self.tokenizer.size:,} pieces, and the model {words:,}")
        if (name := self.recipe.distillation.teacher) and self._teaches:
            path = locate(name)
            family = read_settings(path).get("model_type") or run_arguments(path).get("name")
            self.teacher = create_model(str(family), weights=path, **self.model_arguments())
            if new := [
                layer for layer in load_report(self.teacher).new_layers if layer not in ("head_order", "head_pooler")
            ]:
                raise UsageError(f"distillation.teacher: {name} has nothing that fits {new[0]}")
            if (theirs := load_tokenizer(path)) and theirs.fingerprint != self.tokenizer.fingerprint:
                raise UsageError(f"distillation.teacher: {name} has another tokenizer; set data.tokenizer={name}")

    def find_tokenizer(self, context: Context) -> bool:
        self._teaches = context.training
        if not (self.recipe.data.tokenizer or self.recipe.model.weights):
            self.recipe.data.tokenizer = self.recipe.distillation.teacher
        return super().find_tokenizer(context)

    def divergence(self, logits: tf.Tensor, batch: Batch, select: Callable[[Any], tf.Tensor]) -> tf.Tensor:
        """From the teacher's softened distribution, over the last axis. `select` finds its logits in its outputs."""
        settings = self.recipe.distillation
        own, taught = (
            tf.nn.log_softmax(x / settings.temperature)
            for x in (logits, tf.stop_gradient(select(run(self.teacher, batch, False))))
        )
        return settings.weight * settings.temperature**2 * tf.reduce_sum(tf.exp(taught) * (taught - own), -1)

    def serving_of(self, outputs: Callable[[Batch], Batch], names: Sequence[str] = INPUTS) -> Serving:
        """On ids from the tokenizer, which is saved beside the export."""
        ids = np.random.default_rng(0).integers(0, self.tokenizer.size, (2, 7), np.int32)
        example = {
            "token_ids": ids,
            "mask": np.tri(2, 7, 5, np.int32),
            "token_types": 0 * ids,
            "places": np.tile([1, 3], (2, 1)),
        }
        signature = [tf.TensorSpec([None, None], tf.int32, name) for name in names]
        return Serving(
            lambda *given: outputs(dict(zip(names, given, strict=True))), signature, [example[name] for name in names]
        )
