"""Continues a batch of prompts, in one graph."""

from __future__ import annotations

import keras
import tensorflow as tf

from tf_examples.models.language.cached_decoder import CachedDecoder
from tf_examples.models.layers.indexing import rows_at
from tf_examples.tasks.language_modeling.config import LanguageModelingRecipe
from tf_examples.tasks.shared.text.sampling import Sampling
from tf_examples.tasks.shared.text.search import Cache, Decoding, Search, for_each_beam, generate


def search_of(recipe: LanguageModelingRecipe, end_id: int) -> Search:
    """Return the search that a recipe asks for."""
    sampling = None
    if recipe.samples:
        sampling = Sampling(temperature=recipe.temperature or 1.0, top_k=recipe.top_k, top_p=recipe.top_p)
    return Search(end_id=end_id, beams=recipe.beams, length_penalty=recipe.length_penalty, sampling=sampling)


def continue_prompts(
    model: keras.Model,
    token_ids: tf.Tensor,
    mask: tf.Tensor,
    search: Search,
    max_new_tokens: int,
    draws: tf.Tensor | None = None,
) -> dict[str, tf.Tensor]:
    """Generate tokens after each prompt. Call it inside `tf.function`, which makes the loop one graph.

    Args:
        model: A GPT-2.
        token_ids: The prompts, [batch, length]. Each has a token, and leaves `max_new_tokens` of the model's positions.
        mask: 0 at their padding, which may be on either side, and 1 elsewhere.
        search: How the tokens are chosen.
        max_new_tokens: The most tokens to generate.
        draws: For sampling, uniform numbers in [0, 1), [batch, max_new_tokens].

    Returns:
        The generated `ids`, [batch, steps], in which a text that ends early is filled up with the end mark. Also the
        `logits` of the first of them, [batch, vocabulary].

    Example:
        >>> continue_prompts(model, token_ids, mask, Search(end_id=50256), max_new_tokens=20)["ids"]
    """
    token_ids, mask = _padded_on_the_left(token_ids, mask)
    decoder = CachedDecoder(model)
    # The last token is generated, and never read.
    logits, cache = decoder.read_prompts(token_ids, mask, room=max_new_tokens - 1)
    mask_of_beams = for_each_beam(mask, search.beams)

    def advance(next_ids: tf.Tensor, step: tf.Tensor, cache: Cache) -> tuple[tf.Tensor, Cache]:
        return decoder.read_token(next_ids, step - 1, mask_of_beams, cache)

    prompts = tf.where(mask > 0, token_ids, -1)
    decoding = Decoding(*for_each_beam((prompts, logits, cache), search.beams), advance)
    max_lengths = tf.fill(tf.shape(token_ids)[:1], max_new_tokens)
    return {"ids": generate(decoding, search, max_lengths, draws), "logits": logits}


def _padded_on_the_left(token_ids: tf.Tensor, mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Turn each row so that its last token is in the last column."""
    length = tf.shape(mask)[1]
    columns = tf.range(length)
    ends = tf.reduce_max(mask * (columns + 1), axis=1, keepdims=True)
    turned_columns = (columns + ends) % length
    return rows_at(token_ids, turned_columns), rows_at(mask, turned_columns)
