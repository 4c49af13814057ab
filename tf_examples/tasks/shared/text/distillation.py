"""Knowledge distillation (Hinton et al., 2015): a student learns a teacher's softened output distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_examples.config.families import family_of
from tf_examples.data.text.tokenizer import load_tokenizer
from tf_examples.errors import UsageError
from tf_examples.models import create_model
from tf_examples.models.convert.encoder_families import encoder_family
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import read_settings, run_arguments
from tf_examples.models.language import names
from tf_examples.tasks.base import Batch
from tf_examples.tasks.shared.text.config import Distillation, EncoderRecipe
from tf_examples.tasks.shared.text.data import TextMetadata
from tf_examples.tasks.shared.text.encoder import EncoderData, run_encoder

# The name of the loss term, as metrics.jsonl has it.
TEACHER_TERM = "teacher"

# A checkpoint for masked language modelling lacks these, and still teaches that.
_OPTIONAL_LAYERS = (names.SENTENCE_PAIR_CLASSIFIER, names.POOLER)


@dataclass(frozen=True)
class Teacher:
    """A trained model, and how strongly to learn from it."""

    model: keras.Model
    settings: Distillation

    def outputs(self, batch: Batch) -> Any:
        """Return what the teacher makes of the student's batch."""
        return run_encoder(self.model, batch, training=False)

    def loss(self, student_logits: tf.Tensor, teacher_logits: tf.Tensor) -> tf.Tensor:
        """Return the weighted Kullback-Leibler divergence from the teacher. The last axis is summed over."""
        temperature = self.settings.temperature
        student = tf.nn.log_softmax(student_logits / temperature)
        teacher = tf.nn.log_softmax(tf.stop_gradient(teacher_logits) / temperature)
        divergence = tf.reduce_sum(tf.exp(teacher) * (teacher - student), axis=-1)
        # The squared temperature keeps the gradient's size the same at any temperature.
        return self.settings.weight * temperature**2 * divergence


def load_teacher(
    recipe: EncoderRecipe, data: EncoderData[TextMetadata], model_arguments: Mapping[str, Any]
) -> Teacher | None:
    """Load the recipe's teacher with the same head as the student. Returns None if this run has no use for one."""
    name = recipe.distillation.teacher
    if not name or not data.for_training:
        return None
    try:
        path = locate(name)
        model_type = read_settings(path).get("model_type")
        preset = encoder_family(model_type) or model_type or run_arguments(path).get("name")
        # The teacher has a size of its own, which may leave room for more tokens than the tokenizer has.
        head_arguments = {key: value for key, value in model_arguments.items() if key != "vocab_size"}
        model = create_model(family_of(str(preset)).name, weights=path, **head_arguments)
    except (ValueError, TypeError, UsageError) as error:
        raise UsageError(f"distillation.teacher: {name} does not load as an encoder: {error}") from error

    missing = [layer for layer in load_report(model).new_layers if layer not in _OPTIONAL_LAYERS]
    if missing:
        raise UsageError(f"distillation.teacher: {name} has nothing that fits {missing[0]}")
    tokenizer = load_tokenizer(path)
    if tokenizer is not None and tokenizer.fingerprint != data.metadata.tokenizer.fingerprint:
        raise UsageError(f"distillation.teacher: {name} has another tokenizer; set data.tokenizer={name}")
    return Teacher(model, recipe.distillation)
