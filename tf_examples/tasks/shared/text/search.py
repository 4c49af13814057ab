"""Beam search over an encoder-decoder, which keeps its keys and values between steps. One beam is greedy search."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.models.layers.encoder_decoder import BaseEncoderDecoder, DecoderCache

# The log-probability of what must not be chosen. It is finite, so that sums of it give no NaN.
_IMPOSSIBLE = -1e9
# The length penalty of Wu et al. (2016) is ((5 + length) / 6) to the given power.
_PENALTY_OFFSET = 5


class _Hypotheses(NamedTuple):
    """The state of the search. Each tensor has a row for each beam of each source, and a source's best comes first."""

    # [rows, 1 + steps], starting with the 0 that the decoder starts from.
    token_ids: tf.Tensor
    log_probabilities: tf.Tensor
    # The number of tokens up to and including the end mark.
    lengths: tf.Tensor
    finished: tf.Tensor
    cache: DecoderCache | None


def beam_search(
    decoder: BaseEncoderDecoder,
    source_ids: tf.Tensor,
    source_mask: tf.Tensor,
    max_lengths: tf.Tensor,
    end_id: int,
    beams: int,
    length_penalty: float,
) -> tf.Tensor:
    """Generate the most likely text for each source.

    Args:
        decoder: The model's encoder-decoder layer.
        source_ids: The sources, [batch, length].
        source_mask: 0 at their padding, [batch, length].
        max_lengths: The most tokens to generate for each source, [batch].
        end_id: The id of the end mark.
        beams: How many hypotheses are kept for each source.
        length_penalty: How much longer texts are favoured. 0 ranks by probability alone.

    Returns:
        Token ids, [batch, steps]. A text that ends early is filled up with `end_id`.
    """
    batch_size = tf.shape(source_ids)[0]
    vocab_size = decoder.vocab_size
    rows = tf.range(batch_size * beams)
    source_of_row = rows // beams
    source = _gather_rows(decoder.encode(source_ids, source_mask), source_of_row)
    max_lengths = tf.gather(max_lengths, source_of_row)
    only_the_end = tf.where(tf.range(vocab_size) == end_id, 0.0, _IMPOSSIBLE)

    def extend(step: tf.Tensor, state: _Hypotheses) -> tuple[tf.Tensor, _Hypotheses]:
        logits, cache = decoder.decode(state.token_ids[:, -1:], step, state.cache, source)
        # A finished hypothesis stays in the beam, and goes on with the end mark at no cost.
        next_log_probabilities = tf.where(state.finished[:, None], only_the_end, tf.nn.log_softmax(logits[:, 0]))
        candidates = state.log_probabilities[:, None] + next_log_probabilities
        lengths = state.lengths + tf.cast(~state.finished, tf.float32)
        penalties = ((_PENALTY_OFFSET + lengths[:, None]) / (_PENALTY_OFFSET + 1)) ** length_penalty

        # Each source keeps the best of its beams' continuations. `best` indexes the flattened `candidates`.
        scores = tf.reshape(candidates / penalties, [batch_size, beams * vocab_size])
        best_of_source = tf.math.top_k(scores, beams).indices
        best = tf.reshape(best_of_source, [-1]) + source_of_row * (beams * vocab_size)
        parents = best // vocab_size
        next_ids = best % vocab_size
        return step + 1, _Hypotheses(
            token_ids=tf.concat([tf.gather(state.token_ids, parents), next_ids[:, None]], axis=1),
            log_probabilities=tf.gather(tf.reshape(candidates, [-1]), best),
            lengths=tf.gather(lengths, parents),
            finished=(next_ids == end_id) | (step + 1 >= max_lengths),
            cache=_gather_rows(cache, parents),
        )

    def is_unfinished(step: tf.Tensor, state: _Hypotheses) -> tf.Tensor:
        return tf.reduce_any(~state.finished)

    # A source's beams start out equal, so only the first of them may be continued.
    zeros = tf.zeros_like(rows)
    start = _Hypotheses(
        token_ids=zeros[:, None],
        log_probabilities=tf.where(rows % beams == 0, 0.0, _IMPOSSIBLE),
        lengths=tf.cast(zeros, tf.float32),
        finished=zeros > 0,
        cache=None,
    )
    # The first step is outside the loop, because it creates the cache.
    loop_variables = extend(tf.constant(0), start)
    shapes = tf.nest.map_structure(_shape_in_loop, loop_variables)
    _, final = tf.while_loop(is_unfinished, extend, loop_variables, shapes)
    return tf.gather(final.token_ids, tf.range(batch_size) * beams)[:, 1:]


def _gather_rows(tensors: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)


def _shape_in_loop(tensor: tf.Tensor) -> tf.TensorShape:
    """Every axis may grow, except the heads and the head size of the cache, which is [rows, heads, steps, size]."""
    if tensor.shape.rank == 4:
        return tf.TensorShape([None, tensor.shape[1], None, tensor.shape[3]])
    return tf.TensorShape([None] * tensor.shape.rank)
