"""Generates tokens one at a time, in one traced loop: by greedy search, by beam search or by sampling.

The search knows no model. A `Decoding` stands for one that has read its input, and keeps its keys and values.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.models.layers.attention import KeysAndValues
from tf_examples.tasks.shared.text.constraints import IMPOSSIBLE, Constraints
from tf_examples.tasks.shared.text.sampling import Sampling

# The length penalty of Wu et al. (2016) is ((5 + length) / 6) to the given power.
_PENALTY_OFFSET = 5

# The keys and values so far, for each block of a decoder.
Cache = list[KeysAndValues]


class Decoding(NamedTuple):
    """A decoder that is ready for its first token. Each tensor has a row for each beam of each input.

    Attributes:
        token_ids: What it has read so far, such as a prompt or a start mark, [rows, length]. Padding is -1.
        logits: Those of the first token to generate, [rows, vocabulary].
        cache: The keys and values of `token_ids`.
        advance: `(token_ids, step, cache) -> (logits, cache)` reads one more token, [rows, 1]. `step` is the number of
            generated tokens, including that one.
    """

    token_ids: tf.Tensor
    logits: tf.Tensor
    cache: Cache
    advance: Callable[[tf.Tensor, tf.Tensor, Cache], tuple[tf.Tensor, Cache]]


@dataclass(frozen=True, kw_only=True)
class Search:
    """How the tokens are chosen. The defaults are greedy search.

    Attributes:
        end_id: The id of the end mark.
        beams: How many hypotheses are kept for each input.
        length_penalty: How much beam search favours longer texts. 0 ranks by probability alone.
        sampling: How each token is drawn at random, if it is. It takes one beam.
        constraints: Which tokens may not come next.
    """

    end_id: int
    beams: int = 1
    length_penalty: float = 0.0
    sampling: Sampling | None = None
    constraints: Constraints = field(default_factory=Constraints)


class _Hypotheses(NamedTuple):
    """The state of the search. Each tensor has a row for each beam of each input, and an input's best comes first."""

    # `Decoding.token_ids`, and then the generated ones.
    token_ids: tf.Tensor
    # Only beam search keeps these two: each text's log-probability, and its tokens up to and including the end mark.
    log_probabilities: tf.Tensor
    lengths: tf.Tensor
    finished: tf.Tensor
    cache: Cache


def generate(decoding: Decoding, search: Search, max_lengths: tf.Tensor, draws: tf.Tensor | None = None) -> tf.Tensor:
    """Generate a text for each input.

    Args:
        decoding: The model, once it has read the inputs, with `search.beams` rows for each.
        search: How the tokens are chosen.
        max_lengths: The most tokens to generate for each input, [batch].
        draws: For sampling, a uniform number in [0, 1) for each token, [batch, steps].

    Returns:
        The generated ids, [batch, steps]. A text that ends early is filled up with the end mark.

    Example:
        >>> decoding = start_decoding(layer, source_ids, source_mask, beams=4)
        >>> generate(decoding, Search(end_id=1, beams=4), max_lengths=tf.constant([20, 30]))
    """
    max_lengths = for_each_beam(max_lengths, search.beams)

    def extend(step: tf.Tensor, state: _Hypotheses, logits: tf.Tensor) -> tuple[tf.Tensor, _Hypotheses]:
        scores = tf.nn.log_softmax(logits) if search.beams > 1 else logits
        scores = search.constraints.apply(scores, state.token_ids, step, max_lengths, search.end_id)
        if search.beams > 1:
            state = _extend_beams(state, scores, search)
        elif search.sampling:
            assert draws is not None, "sampling needs its random numbers"
            state = _extend_rows(state, search.sampling.draw(scores, tf.gather(draws, step, axis=1)), search)
        else:
            state = _extend_rows(state, tf.math.top_k(scores, 1).indices[:, 0], search)
        finished = (state.token_ids[:, -1] == search.end_id) | (step + 1 >= max_lengths)
        return step + 1, state._replace(finished=finished)

    def advance_and_extend(step: tf.Tensor, state: _Hypotheses) -> tuple[tf.Tensor, _Hypotheses]:
        logits, cache = decoding.advance(state.token_ids[:, -1:], step, state.cache)
        return extend(step, state._replace(cache=cache), logits)

    def is_unfinished(step: tf.Tensor, state: _Hypotheses) -> tf.Tensor:
        return tf.reduce_any(~state.finished)

    loop_variables = extend(tf.constant(0), _first_hypotheses(decoding, search.beams), decoding.logits)
    shapes = tf.nest.map_structure(shape_in_loop, loop_variables)
    _, final = tf.while_loop(is_unfinished, advance_and_extend, loop_variables, shapes)
    best_rows = tf.range(0, tf.shape(max_lengths)[0], search.beams)
    return tf.gather(final.token_ids, best_rows)[:, tf.shape(decoding.token_ids)[1] :]


def for_each_beam(tensors: Any, beams: int) -> Any:
    """Repeat each row `beams` times, in a tensor or in a structure of them."""
    if beams == 1:
        return tensors
    batch_size = tf.shape(tf.nest.flatten(tensors)[0])[0]
    return gather_rows(tensors, tf.range(batch_size * beams) // beams)


def _first_hypotheses(decoding: Decoding, beams: int) -> _Hypotheses:
    """An input's beams start out equal, so only the first of them may be continued."""
    rows = tf.range(tf.shape(decoding.token_ids)[0])
    zeros = tf.zeros_like(rows)
    return _Hypotheses(
        token_ids=decoding.token_ids,
        log_probabilities=tf.where(rows % beams == 0, 0.0, IMPOSSIBLE),
        lengths=tf.cast(zeros, tf.float32),
        finished=zeros > 0,
        cache=decoding.cache,
    )


def _extend_rows(state: _Hypotheses, next_ids: tf.Tensor, search: Search) -> _Hypotheses:
    """With one beam every row continues itself, so the cache stays where it is."""
    next_ids = tf.where(state.finished, search.end_id, next_ids)
    return state._replace(token_ids=tf.concat([state.token_ids, next_ids[:, None]], axis=1))


def _extend_beams(state: _Hypotheses, log_probabilities: tf.Tensor, search: Search) -> _Hypotheses:
    """Each input keeps the best of all its beams' continuations."""
    vocab_size = tf.shape(log_probabilities)[1]
    # A finished hypothesis stays in the beam, and goes on with the end mark at no cost.
    only_the_end = tf.where(tf.range(vocab_size) == search.end_id, 0.0, IMPOSSIBLE)
    next_log_probabilities = tf.where(state.finished[:, None], only_the_end, log_probabilities)
    candidates = state.log_probabilities[:, None] + next_log_probabilities
    lengths = state.lengths + tf.cast(~state.finished, tf.float32)
    penalties = ((_PENALTY_OFFSET + lengths[:, None]) / (_PENALTY_OFFSET + 1)) ** search.length_penalty

    # `best` indexes the flattened `candidates`.
    candidates_per_input = search.beams * vocab_size
    scores = tf.reshape(candidates / penalties, [-1, candidates_per_input])
    input_of_row = tf.range(tf.shape(candidates)[0]) // search.beams
    best_of_input = tf.math.top_k(scores, search.beams).indices
    best = tf.reshape(best_of_input, [-1]) + input_of_row * candidates_per_input
    parents = best // vocab_size
    next_ids = best % vocab_size
    return state._replace(
        token_ids=tf.concat([tf.gather(state.token_ids, parents), next_ids[:, None]], axis=1),
        log_probabilities=tf.gather(tf.reshape(candidates, [-1]), best),
        lengths=tf.gather(lengths, parents),
        cache=gather_rows(state.cache, parents),
    )


def gather_rows(tensors: Any, rows: tf.Tensor) -> Any:
    """Take these rows of a tensor, or of each in a structure of them."""
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)


def shape_in_loop(tensor: tf.Tensor) -> tf.TensorShape:
    """Every axis may grow, except the heads and the head size of the cache, which is [rows, heads, steps, size]."""
    if tensor.shape.rank == 4:
        return tf.TensorShape([None, tensor.shape[1], None, tensor.shape[3]])
    return tf.TensorShape([None] * tensor.shape.rank)
