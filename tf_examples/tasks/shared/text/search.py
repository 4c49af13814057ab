"""Beam search, with each step's keys and values kept. One beam is greedy search."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

_NEVER = -1e9


def beam_search(
    core: Any, ids: tf.Tensor, mask: tf.Tensor, limits: tf.Tensor, end: int, beams: int, penalty: float
) -> tf.Tensor:
    """The best words for each source, [batch, steps], with `end` from its end on. `limits` are the most for each."""
    batch, vocabulary = tf.shape(ids)[0], core.words.input_dim
    owners = tf.range(batch * beams) // beams
    seen, padding = tf.nest.map_structure(lambda x: tf.gather(x, owners), core.encode(ids, mask))
    limits, is_end = tf.gather(limits, owners), tf.range(vocabulary) == end
    only_end = tf.where(is_end, 0.0, _NEVER)

    def step(number: Any, words: tf.Tensor, totals: tf.Tensor, lengths: tf.Tensor, done: tf.Tensor, past: Any) -> Any:
        logits, past = core.step(words[:, -1:], number, past, seen, padding)
        # A finished hypothesis stays in the beam, and goes on with `end` at no cost.
        candidates = totals[:, None] + tf.where(done[:, None], only_end, tf.nn.log_softmax(logits[:, 0]))
        lengths += tf.cast(~done, tf.float32)
        ranked = candidates / ((5 + lengths[:, None]) / 6) ** penalty
        best = tf.math.top_k(tf.reshape(ranked, [batch, beams * vocabulary]), beams).indices
        best = tf.reshape(best, [-1]) + owners * (beams * vocabulary)
        parents, word = best // vocabulary, best % vocabulary
        words, lengths, past = tf.nest.map_structure(lambda x: tf.gather(x, parents), (words, lengths, past))
        done = (word == end) | (number + 1 >= limits)
        return (
            number + 1,
            tf.concat([words, word[:, None]], 1),
            tf.gather(tf.reshape(candidates, [-1]), best),
            lengths,
            done,
            past,
        )

    zeros = tf.zeros_like(owners)
    first_only = tf.where(tf.range(batch * beams) % beams == 0, 0.0, _NEVER)
    state = step(tf.constant(0), zeros[:, None], first_only, tf.cast(zeros, tf.float32), zeros > 0, None)
    shapes = tf.nest.map_structure(
        lambda x: tf.TensorShape([None] * x.shape.rank if x.shape.rank < 4 else [None, x.shape[1], None, x.shape[3]]),
        state,
    )
    words = tf.while_loop(lambda *state: tf.reduce_any(~state[4]), step, state, shapes)[1]
    return tf.gather(words, tf.range(batch) * beams)[:, 1:]
