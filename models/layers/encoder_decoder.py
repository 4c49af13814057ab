"""What encoder-decoder models share: how they are called in training, and step by step when they generate."""

from __future__ import annotations

from typing import Any, NamedTuple

import keras
from keras import ops

from .attention import MASKED_SCORE, KeysAndValues, TransformerBlock
from .embeddings import TiedLogits

# The self-attention's keys and values so far, for each block of a decoder.
DecoderCache = list[KeysAndValues]


class EncodedSource(NamedTuple):
    """All that a decoder needs of the source text.

    Attributes:
        contexts: The cross-attention's keys and values, for each block of the decoder.
        padding_bias: Hides the source's padding from attention, [batch, 1, 1, source length].
    """

    contexts: list[KeysAndValues]
    padding_bias: Any


class BaseEncoderDecoder(keras.Layer):
    """An encoder and a decoder in one layer. A family subclasses it, and writes `encode`, `decode` and `features`.

    It is called on `[source_ids, source_mask, target_ids]`, and gives the logits of the token that follows each of
    `target_ids`. Generation calls `encode` once, and `decode` for each new token. With `headless=True` it is called
    on `[token_ids, mask]`, and gives their `features`.

    Args:
        vocab_size: The number of tokens.
        width: The width of the blocks.
        decoder_start_id: The token that the decoder reads first.
        max_length: The most tokens in a source or a target, or None for a model that has no last position.
    """

    def __init__(
        self, vocab_size: int, width: int, decoder_start_id: int = 0, max_length: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size = vocab_size
        self.width = width
        self.decoder_start_id = decoder_start_id
        self.max_length = max_length
        self.tied_logits = TiedLogits(self.dtype_policy)

    def encode(self, source_ids: Any, source_mask: Any, training: bool | None = False) -> EncodedSource:
        """Run the encoder on ids and their mask, which are [batch, source length]. The mask is 0 at padding."""
        raise NotImplementedError

    def decode(
        self,
        target_ids: Any,
        start: Any,
        cache: DecoderCache | None,
        source: EncodedSource,
        training: bool | None = False,
    ) -> tuple[Any, DecoderCache]:
        """Run the decoder on further tokens of the target.

        Args:
            target_ids: The new tokens, [batch, length].
            start: The position of the first of them, which is the number of tokens in `cache`.
            cache: What the last call returned, or None at the start.
            source: What `encode` returned.
            training: Whether dropout is applied.

        Returns:
            The float32 logits of each next token, [batch, length, vocabulary], and the cache with the new tokens.
        """
        raise NotImplementedError

    def features(self, token_ids: Any, mask: Any, training: bool | None = False) -> Any:
        """Return a vector for each token of one text, [batch, length, width]."""
        raise NotImplementedError

    def call(self, inputs: list[Any], headless: bool = False, training: bool | None = None) -> Any:
        if headless:
            token_ids, mask = inputs
            return self.features(token_ids, mask, training)
        source_ids, source_mask, target_ids = inputs
        source = self.encode(source_ids, source_mask, training)
        logits, _ = self.decode(target_ids, 0, None, source, training)
        return logits

    def compute_output_spec(self, inputs: list[Any], headless: bool = False, training: bool | None = None) -> Any:
        if headless:
            return keras.KerasTensor((None, None, self.width), self.compute_dtype)
        return keras.KerasTensor((None, None, self.vocab_size))


def shift_right(token_ids: Any, start_id: int) -> Any:
    """Return what a decoder reads in order to predict `token_ids`: `start_id`, and then each of them one step later."""
    starts = ops.zeros_like(token_ids[:, :1]) + start_id
    return ops.concatenate([starts, token_ids[:, :-1]], axis=1)


def padding_bias(mask: Any) -> Any:
    """Return the attention bias that hides the keys at which `mask` is 0, [batch, 1, 1, length]."""
    return ops.cast(mask == 0, "float32")[:, None, None] * MASKED_SCORE


def causal_bias(query_positions: Any, key_positions: Any) -> Any:
    """Return the attention bias that hides from each query the keys after it, [1, 1, queries, keys]."""
    is_later = key_positions[None] > query_positions[:, None]
    return (ops.cast(is_later, "float32") * MASKED_SCORE)[None, None]


def run_decoder_blocks(
    blocks: list[TransformerBlock],
    x: Any,
    bias: Any,
    cache: DecoderCache | None,
    source: EncodedSource,
    training: bool | None,
) -> tuple[Any, DecoderCache]:
    """Pass `x` through each block in turn. Returns the last output, and the cache with the tokens of `x` in it."""
    new_cache = []
    for number, block in enumerate(blocks):
        earlier = None if cache is None else cache[number]
        x, extended = block.call_with_cache(x, bias, earlier, source.contexts[number], source.padding_bias, training)
        new_cache.append(extended)
    return x, new_cache
