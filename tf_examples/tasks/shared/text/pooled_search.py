"""The beam search of transformers, for checkpoints whose generation settings were chosen with it.

In `search.py` a text that has ended stays in the beam. Here it moves to a pool, where it is ranked by its
log-probability over a power of its length, and the beam goes on with as many texts as before.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import tensorflow as tf

from tf_examples.tasks.shared.text.constraints import IMPOSSIBLE
from tf_examples.tasks.shared.text.search import Cache, Decoding, Search, for_each_beam, gather_rows, shape_in_loop

EarlyStopping = bool | Literal["never"]
# Sums and quotients of IMPOSSIBLE are below this, and real scores are above it.
_LEAST_SCORE = -1e8


class _Beams(NamedTuple):
    """The texts that go on. `log_probabilities` is [batch, beams], and the others have a row for each of those."""

    token_ids: tf.Tensor
    log_probabilities: tf.Tensor
    cache: Cache


class _Pool(NamedTuple):
    """The scores of the best texts that have ended, [batch, beams], and the very best one's ids, [batch, length]."""

    scores: tf.Tensor
    best_ids: tf.Tensor
    is_closed: tf.Tensor


class _Candidates(NamedTuple):
    """Continuations, the likeliest first, each [batch, count]. `parents` are rows of `_Beams`."""

    parents: tf.Tensor
    next_ids: tf.Tensor
    log_probabilities: tf.Tensor


def generate_pooled(
    decoding: Decoding, search: Search, max_lengths: tf.Tensor, early_stopping: EarlyStopping = False
) -> tf.Tensor:
    """Generate a text for each input.

    Args:
        decoding: The model, once it has read the inputs, with `search.beams` rows for each.
        search: The end mark, the number of beams, the power of the length, and the constraints.
        max_lengths: The most tokens to generate for each input, [batch].
        early_stopping: An input's search stops once its pool is full if this is true. Otherwise it also waits until
            its best beam, if it ended now, would not enter the pool; or with `never`, if it ended at the limit.

    Returns:
        The generated ids, [batch, steps]. A text that ends early is filled up with the end mark.

    Example:
        >>> decoding = start_decoding(layer, source_ids, source_mask, beams=4)
        >>> generate_pooled(decoding, Search(end_id=2, beams=4, length_penalty=2.0), tf.constant([141]), True)
    """
    max_row_lengths = for_each_beam(max_lengths, search.beams)

    def extend(step: tf.Tensor, beams: _Beams, pool: _Pool, logits: tf.Tensor) -> tuple[tf.Tensor, _Beams, _Pool]:
        scores = tf.nn.log_softmax(logits)
        scores = search.constraints.apply(scores, beams.token_ids, step, max_row_lengths, search.end_id)
        # Each beam has one way to end, so at least half of these go on.
        candidates = _likeliest_candidates(beams, scores, search.beams)
        length = step + 1
        is_at_limit = length >= max_lengths
        ends = (candidates.next_ids == search.end_id) | is_at_limit[:, None]
        pool = _add_to_pool(pool, beams, candidates, ends, length, search)
        beams = _continue_beams(beams, candidates, ends, search.beams)

        hoped_length = max_lengths if early_stopping == "never" and search.length_penalty > 0 else length
        hoped_score = _per_length(beams.log_probabilities[:, 0], hoped_length, search)
        is_full = pool.scores[:, -1] > _LEAST_SCORE
        is_settled = is_full if early_stopping is True else is_full & (hoped_score <= pool.scores[:, -1])
        return length, beams, pool._replace(is_closed=pool.is_closed | is_settled | is_at_limit)

    def advance_and_extend(step: tf.Tensor, beams: _Beams, pool: _Pool) -> tuple[tf.Tensor, _Beams, _Pool]:
        logits, cache = decoding.advance(beams.token_ids[:, -1:], step, beams.cache)
        return extend(step, beams._replace(cache=cache), pool, logits)

    def is_open(step: tf.Tensor, beams: _Beams, pool: _Pool) -> tf.Tensor:
        return tf.reduce_any(~pool.is_closed)

    batch_size = tf.shape(max_lengths)[0]
    zeros = tf.zeros([batch_size, search.beams])
    # An input's beams start out equal, so only the first of them may be continued.
    first_beams = _Beams(decoding.token_ids, tf.where(tf.range(search.beams) == 0, zeros, IMPOSSIBLE), decoding.cache)
    start_ids = tf.gather(decoding.token_ids, tf.range(batch_size) * search.beams)
    empty_pool = _Pool(zeros + IMPOSSIBLE, start_ids, is_closed=zeros[:, 0] > 0)

    loop_variables = extend(tf.constant(0), first_beams, empty_pool, decoding.logits)
    shapes = tf.nest.map_structure(shape_in_loop, loop_variables)
    _, _, pool = tf.while_loop(is_open, advance_and_extend, loop_variables, shapes)
    return pool.best_ids[:, tf.shape(start_ids)[1] :]


def _likeliest_candidates(beams: _Beams, scores: tf.Tensor, beam_count: int) -> _Candidates:
    """Return twice `beam_count` continuations of each input. `scores` are those of the next token."""
    batch_size = tf.shape(beams.log_probabilities)[0]
    vocab_size = tf.shape(scores)[1]
    totals = tf.reshape(beams.log_probabilities, [-1, 1]) + scores
    best = tf.math.top_k(tf.reshape(totals, [batch_size, -1]), 2 * beam_count)
    first_rows = tf.range(batch_size)[:, None] * beam_count
    return _Candidates(first_rows + best.indices // vocab_size, best.indices % vocab_size, best.values)


def _add_to_pool(
    pool: _Pool, beams: _Beams, candidates: _Candidates, ends: tf.Tensor, length: tf.Tensor, search: Search
) -> _Pool:
    """A text that ends enters only if it is likely enough to have had a place in the beam."""
    has_a_place = tf.range(2 * search.beams) < search.beams
    enters = ends & has_a_place & (candidates.log_probabilities > _LEAST_SCORE) & ~pool.is_closed[:, None]
    scores = tf.where(enters, _per_length(candidates.log_probabilities, length, search), IMPOSSIBLE)

    best = tf.math.top_k(scores, 1)
    new_ids = _continued_ids(beams, _pick(candidates, best.indices))
    old_ids = tf.pad(pool.best_ids, [[0, 0], [0, 1]], constant_values=search.end_id)
    return pool._replace(
        scores=tf.math.top_k(tf.concat([pool.scores, scores], axis=1), search.beams).values,
        best_ids=tf.where(best.values > pool.scores[:, :1], new_ids, old_ids),
    )


def _continue_beams(beams: _Beams, candidates: _Candidates, ends: tf.Tensor, beam_count: int) -> _Beams:
    best = tf.math.top_k(tf.where(ends, IMPOSSIBLE, candidates.log_probabilities), beam_count)
    kept = _pick(candidates, best.indices)
    return _Beams(_continued_ids(beams, kept), best.values, gather_rows(beams.cache, kept.parents))


def _pick(candidates: _Candidates, columns: tf.Tensor) -> _Candidates:
    """Return the candidates in each input's own `columns`, [batch, count], as vectors."""
    batch_size = tf.shape(columns)[0]
    places = tf.reshape(columns + tf.range(batch_size)[:, None] * tf.shape(candidates.parents)[1], [-1])
    return _Candidates(*(tf.gather(tf.reshape(tensor, [-1]), places) for tensor in candidates))


def _continued_ids(beams: _Beams, picked: _Candidates) -> tf.Tensor:
    return tf.concat([tf.gather(beams.token_ids, picked.parents), picked.next_ids[:, None]], axis=1)


def _per_length(log_probabilities: tf.Tensor, length: tf.Tensor, search: Search) -> tf.Tensor:
    return log_probabilities / tf.cast(length, tf.float32) ** search.length_penalty
