"""What the tasks of BERT and its relatives share: the model's inputs, and the checks of a model against its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.data.text.rows import Row, padded
from tf_examples.data.text.tokenizer import EncoderInput, Tokenizer
from tf_examples.errors import UsageError
from tf_examples.models.language import names
from tf_examples.tasks.base import Batch
from tf_examples.tasks.definition import Context, MetadataT, TaskData
from tf_examples.tasks.predictor import Serving
from tf_examples.tasks.shared.text.config import EncoderRecipe, TextRecipe
from tf_examples.tasks.shared.text.data import TextMetadata
from tf_examples.tasks.shared.text.find_tokenizer import with_converted_weights
from tf_examples.tasks.shared.text.lengths import with_encoder_limit

ENCODER_INPUTS = (names.TOKEN_IDS, names.MASK, names.TOKEN_TYPES)

EncoderRecipeT = TypeVar("EncoderRecipeT", bound=EncoderRecipe)


@dataclass(frozen=True)
class EncoderData(TaskData[MetadataT]):
    """The data of an encoder's task.

    Attributes:
        for_training: Whether the run trains. A run that only evaluates does not load its teacher.
    """

    for_training: bool


def complete_encoder_recipe(recipe: EncoderRecipeT, context: Context) -> EncoderRecipeT:
    """Convert Google's BERT bundle, settle the length, and give a student from scratch its teacher's tokenizer."""
    teacher = recipe.distillation.teacher
    if teacher and not recipe.data.tokenizer and not recipe.model.weights:
        recipe = recipe.with_changes({"data.tokenizer": teacher})
    return with_encoder_limit(with_converted_weights(recipe, context))


def encoder_arguments(recipe: EncoderRecipe, metadata: TextMetadata) -> dict[str, Any]:
    """Return the arguments that every encoder's constructor is offered."""
    return {"vocab_size": metadata.tokenizer.size, "task": recipe.task}


def check_encoder(model: keras.Model, recipe: TextRecipe, tokenizer: Tokenizer) -> None:
    """Refuse a model that has too few positions or tokens for the data."""
    # BART's embeddings are inside its one layer, which has the same two limits.
    is_encoder_decoder = any(layer.name == names.ENCODER_DECODER for layer in model.layers)
    embeddings = model.get_layer(names.ENCODER_DECODER if is_encoder_decoder else names.EMBEDDINGS)
    max_length = recipe.data.length_limit
    if max_length > embeddings.max_length:
        raise UsageError(f"data.max_length={max_length}, but the model has {embeddings.max_length} positions")
    if tokenizer.size > embeddings.vocab_size:
        raise UsageError(f"the tokenizer has {tokenizer.size:,} pieces, and the model {embeddings.vocab_size:,}")


def encoder_row(joined: EncoderInput, second_type: int = 1) -> dict[str, Any]:
    """Return the model's inputs for one unpadded sequence. The second text of a pair gets the type `second_type`."""
    return {
        names.TOKEN_IDS: joined.token_ids,
        names.TOKEN_TYPES: joined.token_types if second_type else [0] * len(joined.token_ids),
        names.MASK: [1] * len(joined.token_ids),
    }


def stack_rows(rows: Sequence[Row], keys: Sequence[str] = ENCODER_INPUTS) -> Arrays:
    """Pad the lists under `keys` into a batch."""
    batch = {}
    for key in keys:
        batch[key] = padded([row[key] for row in rows])
    return batch


def run_encoder(model: keras.Model, batch: Batch, training: bool) -> Any:
    """Call the model on those keys of the batch that are its inputs."""
    return model({name: batch[name] for name in model.input}, training=training)


def traced_once(function: Callable[[Batch], Any], keys: Sequence[str] = ENCODER_INPUTS) -> Callable[[Arrays], Any]:
    """Return `function` as one graph, which takes batches of any size and length with exactly these keys."""
    specs = {key: tf.TensorSpec([None, None], tf.int32) for key in keys}
    return tf.function(function, input_signature=[specs], autograph=False)


def encoder_serving(
    function: Callable[[Batch], Mapping[str, tf.Tensor]], tokenizer: Tokenizer, keys: Sequence[str] = ENCODER_INPUTS
) -> Serving:
    """Describe the export of `function`. It takes the ids of the tokenizer, which is saved beside it."""
    token_ids = np.random.default_rng(0).integers(0, tokenizer.size, (2, 7), np.int32)
    example = {
        names.TOKEN_IDS: token_ids,
        # The first row ends in padding.
        names.MASK: np.tri(2, 7, 5, np.int32),
        names.TOKEN_TYPES: np.zeros_like(token_ids),
        names.MASKED_POSITIONS: np.tile([1, 3], (2, 1)),
    }

    def serve(*tensors: tf.Tensor) -> Mapping[str, tf.Tensor]:
        return function(dict(zip(keys, tensors, strict=True)))

    signature = [tf.TensorSpec([None, None], tf.int32, key) for key in keys]
    return Serving(serve, signature, [example[key] for key in keys])
