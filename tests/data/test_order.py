"""The example order, and hold-outs."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tf_examples.data.order import ShuffledOrder, seed_pairs
from tf_examples.data.source import Columns
from tf_examples.data.splits import hold_out

seeds = st.integers(0, 2**31 - 1)


@given(st.integers(1, 300), st.integers(1, 64), seeds)
def test_every_epoch_has_every_example_once(size, batch_size, seed):
    order = ShuffledOrder(size, batch_size, seed)
    drawn = np.concatenate([order.examples(step) for step in range(3 * size // batch_size + 1)])
    for epoch in drawn[: 3 * size].reshape(3, size):
        assert sorted(epoch) == list(range(size))


@given(st.integers(1, 10**7), st.integers(0, 10**6), seeds)
def test_a_step_depends_on_nothing_before_it_nor_on_how_steps_are_cut(size, step, seed):
    halves = ShuffledOrder(size, 24, seed)
    later = halves.examples(2 * step + 1)
    assert ShuffledOrder(size, 48, seed).examples(step).tolist() == [*halves.examples(2 * step), *later]


def test_epochs_and_seeds_give_unrelated_orders():
    orders = [ShuffledOrder(2000, 2000, seed).examples(epoch) for seed in (0, 1) for epoch in (0, 1)]
    correlations = np.corrcoef([np.arange(2000), *orders]) - np.eye(5)
    assert np.abs(correlations).max() < 0.1


def test_the_order_that_stored_runs_resume_through_has_not_changed():
    assert ShuffledOrder(1000, 6, 7).examples(300).tolist() == [161, 484, 835, 392, 832, 436]
    assert seed_pairs(7, 0, 300, np.arange(2)).tolist() == [[2034485720, 392555282], [588739827, 471482877]]


@given(st.lists(st.integers(0, 9), min_size=2, max_size=60).filter(lambda groups: len(set(groups)) > 1), seeds)
def test_a_hold_out_divides_the_examples_and_keeps_groups_whole(groups, seed):
    source = Columns({"number": np.arange(len(groups))})
    source.groups = np.array(groups)
    kept, held = hold_out(source, 0.3, seed)
    assert len(kept) and len(held)
    assert sorted([*kept.indices, *held.indices]) == list(range(len(groups)))
    assert not set(kept.groups) & set(held.groups)
