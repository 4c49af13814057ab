"""Generates texts, in evaluation and in prediction."""

from __future__ import annotations

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from tf_examples.models.language import names
from tf_examples.models.layers.encoder_decoder import BaseEncoderDecoder
from tf_examples.tasks.shared.text.search import Cache, Decoding, Search, for_each_beam, generate
from tf_examples.tasks.text_to_text.config import TextToTextRecipe
from tf_examples.tasks.text_to_text.data import PairMetadata


@dataclass(frozen=True)
class TextGenerator:
    """The search that a recipe asks for, and the tokenizer that turns its result into text."""

    recipe: TextToTextRecipe
    metadata: PairMetadata

    def generate(self, model: keras.Model, source_ids: tf.Tensor, source_mask: tf.Tensor) -> tf.Tensor:
        """Return the generated ids, [batch, steps], for sources of [batch, length]. This is traced."""
        source_lengths = tf.reduce_sum(source_mask, axis=1)
        max_lengths = tf.minimum(self.recipe.data.target_limit, source_lengths + self.metadata.extra_length)
        search = Search(
            end_id=self.metadata.tokenizer.end_id,
            beams=self.recipe.beams,
            length_penalty=self.recipe.length_penalty,
        )
        decoding = start_decoding(model.get_layer(names.ENCODER_DECODER), source_ids, source_mask, search.beams)
        return generate(decoding, search, max_lengths)

    def decode(self, generated_ids: np.ndarray) -> str:
        """Return the text of one row of `generate`, up to its first end mark."""
        return self.metadata.tokenizer.decode(self._before_end(generated_ids))

    def reached_limit(self, generated_ids: np.ndarray, source_length: int) -> bool:
        """Return whether one row of `generate` was stopped before the model had ended it."""
        limit = min(self.recipe.data.target_limit, source_length + self.metadata.extra_length)
        return len(self._before_end(generated_ids)) >= limit

    def _before_end(self, generated_ids: np.ndarray) -> list[int]:
        token_ids = generated_ids.tolist()
        end_id = self.metadata.tokenizer.end_id
        return token_ids[: token_ids.index(end_id)] if end_id in token_ids else token_ids


def start_decoding(layer: BaseEncoderDecoder, source_ids: tf.Tensor, source_mask: tf.Tensor, beams: int) -> Decoding:
    """Encode the sources, [batch, length], and have the decoder read the 0 that each target starts with."""
    source = for_each_beam(layer.encode(source_ids, source_mask), beams)

    def advance(token_ids: tf.Tensor, step: tf.Tensor, cache: Cache | None) -> tuple[tf.Tensor, Cache]:
        logits, cache = layer.decode(token_ids, step, cache, source)
        return logits[:, 0], cache

    start_ids = tf.zeros([tf.shape(source_ids)[0] * beams, 1], tf.int32)
    logits, cache = advance(start_ids, tf.constant(0), None)
    return Decoding(start_ids, logits, cache, advance)
