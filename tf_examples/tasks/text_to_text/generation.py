"""Generates texts, in evaluation and in prediction."""

from __future__ import annotations

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError
from tf_examples.models.language import names
from tf_examples.models.layers.encoder_decoder import BaseEncoderDecoder
from tf_examples.tasks.shared.text.constraints import Constraints
from tf_examples.tasks.shared.text.pooled_search import generate_pooled
from tf_examples.tasks.shared.text.search import Cache, Decoding, Search, for_each_beam, generate
from tf_examples.tasks.text_to_text.checkpoint_settings import check_end_mark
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
        max_lengths = self._max_lengths(source_lengths)
        search = self._search()
        decoding = start_decoding(model.get_layer(names.ENCODER_DECODER), source_ids, source_mask, search.beams)
        if search.beams > 1 and self.recipe.beam_search == "transformers":
            return generate_pooled(decoding, search, max_lengths, self.recipe.early_stopping)
        return generate(decoding, search, max_lengths)

    def decode(self, generated_ids: np.ndarray) -> str:
        """Return the text of one row of `generate`, up to its first end mark."""
        return self.metadata.tokenizer.decode(self._before_end(generated_ids))

    def reached_limit(self, generated_ids: np.ndarray, source_length: int) -> bool:
        """Return whether one row of `generate` was stopped before the model had ended it."""
        forced_tokens = int(self.recipe.force_end)
        limit = int(self._max_lengths(tf.constant(source_length)))
        return len(self._before_end(generated_ids)) + forced_tokens >= limit

    def _max_lengths(self, source_lengths: tf.Tensor) -> tf.Tensor:
        if self.recipe.max_new_tokens:
            wanted = tf.zeros_like(source_lengths) + self.recipe.max_new_tokens
        else:
            wanted = tf.maximum(source_lengths + self.metadata.extra_length, self.recipe.min_new_tokens + 1)
        return tf.minimum(self.recipe.data.target_limit, wanted)

    def _search(self) -> Search:
        recipe = self.recipe
        constraints = Constraints(
            repetition_penalty=recipe.repetition_penalty,
            no_repeat_ngram_size=recipe.no_repeat_ngram_size,
            min_new_tokens=recipe.min_new_tokens,
            first_token_id=recipe.first_token_id,
            force_end=recipe.force_end,
        )
        end_id = self.metadata.tokenizer.end_id
        return Search(end_id=end_id, beams=recipe.beams, length_penalty=recipe.length_penalty, constraints=constraints)

    def _before_end(self, generated_ids: np.ndarray) -> list[int]:
        token_ids = generated_ids.tolist()
        end_id = self.metadata.tokenizer.end_id
        return token_ids[: token_ids.index(end_id)] if end_id in token_ids else token_ids


def check_model(model: keras.Model, recipe: TextToTextRecipe, tokenizer: Tokenizer) -> None:
    """Refuse a model that has too few positions or tokens for the data, or that ends its texts otherwise."""
    settings = recipe.data
    if names.TARGET_IDS not in model.input:
        raise UsageError("writing text needs the model's output layer; leave model.task out")
    layer = model.get_layer(names.ENCODER_DECODER)
    for field, limit in {"max_length": settings.length_limit, "max_target_length": settings.target_limit}.items():
        if layer.max_length and limit > layer.max_length:
            raise UsageError(f"data.{field}={limit}, but the model has {layer.max_length} positions")
    # A model may lack special tokens that no text is given, as bart-large-cnn lacks its tokenizer's mask.
    if tokenizer.decode(range(layer.vocab_size, tokenizer.size)):
        raise UsageError(f"the tokenizer has {tokenizer.size:,} pieces, and the model {layer.vocab_size:,}")
    for field, token_id in {
        "first_token_id": recipe.first_token_id,
        "decoder_start_id": layer.decoder_start_id,
    }.items():
        if token_id is not None and token_id >= layer.vocab_size:
            raise UsageError(f"{field}={token_id}, but the model has {layer.vocab_size:,} tokens")
    check_end_mark(recipe, tokenizer)


def start_decoding(layer: BaseEncoderDecoder, source_ids: tf.Tensor, source_mask: tf.Tensor, beams: int) -> Decoding:
    """Encode the sources, [batch, length], and have the decoder read its start token."""
    source = for_each_beam(layer.encode(source_ids, source_mask), beams)

    def advance(token_ids: tf.Tensor, step: tf.Tensor, cache: Cache | None) -> tuple[tf.Tensor, Cache]:
        logits, cache = layer.decode(token_ids, step, cache, source)
        return logits[:, 0], cache

    start_ids = tf.fill([tf.shape(source_ids)[0] * beams, 1], layer.decoder_start_id)
    logits, cache = advance(start_ids, tf.constant(0), None)
    return Decoding(start_ids, logits, cache, advance)
