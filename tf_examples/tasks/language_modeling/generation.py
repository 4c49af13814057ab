"""Continues a batch of prompts, in one graph."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tf_examples.models.language.cached_decoder import CachedDecoder, write_by_scattering
from tf_examples.models.layers.indexing import rows_at
from tf_examples.tasks.language_modeling.config import LanguageModelingRecipe
from tf_examples.tasks.shared.text.constraints import Constraints
from tf_examples.tasks.shared.text.generation_settings import settings_to_store
from tf_examples.tasks.shared.text.pooled_search import generate_pooled
from tf_examples.tasks.shared.text.sampling import Sampling
from tf_examples.tasks.shared.text.search import Cache, Decoding, Search, for_each_beam, generate


def continue_prompts(
    model: keras.Model,
    token_ids: tf.Tensor,
    mask: tf.Tensor,
    recipe: LanguageModelingRecipe,
    end_id: int,
    draws: tf.Tensor | None = None,
    for_export: bool = False,
) -> dict[str, tf.Tensor]:
    """Generate tokens after each prompt. Call it inside `tf.function`, which makes the loop one graph.

    Args:
        model: A GPT-2.
        token_ids: The prompts, [batch, length]. Each has a token, and leaves `max_new_tokens` of the model's positions.
        mask: 0 at their padding, which may be on either side, and 1 elsewhere.
        recipe: Says how the tokens are chosen, and how many.
        end_id: The id of the end mark.
        draws: For sampling, uniform numbers in [0, 1), [batch, max_new_tokens].
        for_export: Whether the graph keeps to operations that convert to ONNX.

    Returns:
        The generated `ids`, [batch, steps], in which a text that ends early is filled up with the end mark. Also the
        `logits` of the first of them, [batch, vocabulary].

    Example:
        >>> continue_prompts(model, token_ids, mask, recipe, end_id=50256)["ids"]
    """
    search = _search_of(recipe, end_id)
    token_ids, mask = _padded_on_the_left(token_ids, mask)
    decoder = CachedDecoder(model, write_by_scattering if for_export else _write_in_place)
    # The last token is generated, and never read.
    logits, cache = decoder.read_prompts(token_ids, mask, room=recipe.max_new_tokens - 1)
    mask_of_beams = for_each_beam(mask, search.beams)

    def advance(next_ids: tf.Tensor, step: tf.Tensor, cache: Cache) -> tuple[tf.Tensor, Cache]:
        # The fast paths are chosen by the shape that is known while tracing.
        return decoder.read_token(tf.reshape(next_ids, [-1, 1]), step - 1, mask_of_beams, cache)

    prompts = tf.where(mask > 0, token_ids, -1)
    prompts, logits_of_beams, cache = for_each_beam((prompts, logits, cache), search.beams)
    decoding = Decoding(prompts, logits_of_beams, cache, advance)
    max_lengths = tf.fill(tf.shape(token_ids)[:1], recipe.max_new_tokens)
    if search.beams > 1:
        new_ids = generate_pooled(decoding, search, max_lengths, recipe.early_stopping)
    else:
        new_ids = generate(decoding, search, max_lengths, draws)
    return {"ids": new_ids, "logits": logits}


def generation_config(recipe: LanguageModelingRecipe) -> dict[str, Any]:
    """Return what a `generation_config.json` of transformers says of this recipe's search."""
    config = settings_to_store(recipe)
    if recipe.samples:
        config["do_sample"] = True
        config["temperature"] = recipe.temperature or 1.0
        # Without the 0, transformers would keep the 50 likeliest tokens.
        config["top_k"] = recipe.top_k or 0
        config["top_p"] = recipe.top_p or 1.0
    return config


def _search_of(recipe: LanguageModelingRecipe, end_id: int) -> Search:
    sampling = None
    if recipe.samples:
        sampling = Sampling(temperature=recipe.temperature or 1.0, top_k=recipe.top_k, top_p=recipe.top_p)
    constraints = Constraints(
        repetition_penalty=recipe.repetition_penalty,
        no_repeat_ngram_size=recipe.no_repeat_ngram_size,
        min_new_tokens=recipe.min_new_tokens,
    )
    return Search(
        end_id=end_id,
        beams=recipe.beams,
        length_penalty=recipe.length_penalty,
        sampling=sampling,
        constraints=constraints,
    )


def _write_in_place(cached: tf.Tensor, new: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
    """This is `cached[:, :, place : place + 1] = new`. On a CPU, TensorFlow's scatter would copy `cached` first."""
    batch, heads, _, _ = tf.unstack(tf.shape(cached))
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=cached, begin=[0, 0, place], end=[batch, heads, place + 1], strides=[1, 1, 1], value=new
    )


def _padded_on_the_left(token_ids: tf.Tensor, mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Turn each row so that its last token is in the last column."""
    length = tf.shape(mask)[1]
    columns = tf.range(length)
    ends = tf.reduce_max(mask * (columns + 1), axis=1, keepdims=True)
    turned_columns = (columns + ends) % length
    return rows_at(token_ids, turned_columns), rows_at(mask, turned_columns)
