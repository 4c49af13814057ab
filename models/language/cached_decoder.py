"""Runs GPT-2's layers one token at a time, and keeps the keys and values of the earlier tokens."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ..layers.attention import TransformerBlock
from ..layers.encoder_decoder import DecoderCache, padding_bias
from . import names


def write_by_scattering(cached: Any, new: Any, place: Any) -> Any:
    """Put one token's vectors, [batch, heads, 1, size], at a place in `cached`, in a way that ONNX has too."""
    batch, heads, length, size = ops.shape(cached)
    rows = ops.arange(batch * heads, dtype="int32") * length + place
    updated = ops.scatter_update(ops.reshape(cached, (-1, size)), rows[:, None], ops.reshape(new, (-1, size)))
    return ops.reshape(updated, (batch, heads, length, size))


class CachedDecoder:
    """Gives the logits that a GPT-2 gives for its last token, without computing the earlier tokens again.

    The cache has its full length from the start, and each step writes one place of it.

    Args:
        model: A model that `GPT2` built for language modelling. Its layers are shared, and not copied.
        write: Does what `write_by_scattering` does. A back end may have a way that does not copy the cache.

    Example:
        >>> decoder = CachedDecoder(GPT2("distilbert/distilgpt2"))
        >>> logits, cache = decoder.read_prompts(token_ids, mask, room=10)
        >>> logits, cache = decoder.read_token(ops.argmax(logits, axis=1)[:, None], 0, mask, cache)
    """

    def __init__(self, model: keras.Model, write: Callable[..., Any] = write_by_scattering) -> None:
        self._write = write
        by_name = {layer.name: layer for layer in model.layers}
        self._layout = by_name[names.LAYOUT]
        self._tokens = by_name[names.EMBEDDINGS]
        self._positions = by_name[names.POSITIONS]
        self._blocks = [layer for layer in model.layers if isinstance(layer, TransformerBlock)]
        self._last_norm = by_name[names.LAST_NORM]
        self._output_table = by_name.get(names.OUTPUT_TABLE, self._tokens)

    def read_prompts(self, token_ids: Any, mask: Any, room: int) -> tuple[Any, DecoderCache]:
        """Read all the tokens of the prompts at once.

        Args:
            token_ids: The prompts, padded on the left so that they end together, [batch, length].
            mask: 0 at their padding, and 1 elsewhere.
            room: How many further tokens will be read.

        Returns:
            The logits of the token after each prompt, [batch, vocabulary], and the cache.
        """
        positions, bias = self._layout(mask)
        x = self._tokens(token_ids) + self._positions(positions)
        cache = []
        for block in self._blocks:
            x, keys_and_values = block.call_with_cache(x, bias, None)
            cache.append(keys_and_values.with_room(room))
        return self._logits(x[:, -1][:, None]), cache

    def read_token(self, token_ids: Any, count: Any, prompt_mask: Any, cache: DecoderCache) -> tuple[Any, DecoderCache]:
        """Read one more token of each text.

        Args:
            token_ids: The tokens, [batch, 1].
            count: How many tokens have been read since the prompts.
            prompt_mask: The prompts' mask, [batch, length].
            cache: What the last call returned.

        Returns:
            The logits of the next token, [batch, vocabulary], and the cache with this one in it.
        """
        prompt_length = ops.shape(prompt_mask)[1]
        place = prompt_length + count
        places = ops.arange(ops.shape(cache[0].keys)[2], dtype="int32")
        prompt_tokens = ops.sum(prompt_mask, axis=1, keepdims=True)
        is_filled = ops.logical_and(places >= prompt_length - prompt_tokens, places <= place)
        bias = padding_bias(ops.cast(is_filled, "int32"))

        x = self._tokens(token_ids) + self._positions(prompt_tokens + count)
        write = functools.partial(self._write, place=place)
        new_cache = []
        for block, earlier in zip(self._blocks, cache, strict=True):
            x, written = block.call_with_cache(x, bias, earlier, write=write)
            new_cache.append(written)
        return self._logits(x), new_cache

    def _logits(self, x: Any) -> Any:
        return self._output_table(self._last_norm(x), scoring=True)[:, 0]
