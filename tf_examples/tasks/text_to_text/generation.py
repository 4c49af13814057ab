"""Generates texts, in evaluation and in prediction."""

from __future__ import annotations

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.models.language import names
from tf_examples.tasks.shared.text.search import beam_search
from tf_examples.tasks.text_to_text.config import TextToTextRecipe

# A generated text may be this many tokens longer than its source.
_EXTRA_LENGTH = 50


@dataclass(frozen=True)
class TextGenerator:
    """The search that a recipe asks for, and the tokenizer that turns its result into text."""

    recipe: TextToTextRecipe
    tokenizer: Tokenizer

    def generate(self, model: keras.Model, source_ids: tf.Tensor, source_mask: tf.Tensor) -> tf.Tensor:
        """Return the generated ids, [batch, steps], for sources of [batch, length]. This is traced."""
        source_lengths = tf.reduce_sum(source_mask, axis=1)
        return beam_search(
            model.get_layer(names.ENCODER_DECODER),
            source_ids,
            source_mask,
            max_lengths=tf.minimum(self.recipe.data.max_target_length, source_lengths + _EXTRA_LENGTH),
            end_id=self.tokenizer.end_id,
            beams=self.recipe.beams,
            length_penalty=self.recipe.length_penalty,
        )

    def decode(self, generated_ids: np.ndarray) -> str:
        """Return the text of one row of `generate`, up to its first end mark."""
        token_ids = generated_ids.tolist()
        if self.tokenizer.end_id in token_ids:
            token_ids = token_ids[: token_ids.index(self.tokenizer.end_id)]
        return self.tokenizer.decode(token_ids)
