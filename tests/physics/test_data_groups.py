"""Several data sets in one run: a batch size for each, other sets for evaluation, and events kept in memory."""

from pathlib import Path

import numpy as np
import pytest
from event_files import event, published

from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.data.source import Subset
from tf_examples.tasks.definition import Context
from tf_examples.tasks.particle_flow.data import EventPipeline, load_data
from tf_examples.tasks.particle_flow.events.groups import GroupedOrder


def loaded(**data):
    for name, length in (("long", 40), ("short", 8)):
        published(f"data/{name}/1.5.0", [event(length, seed) for seed in range(8)], name)
    fields = {f"data.{key}": value for key, value in {"dir": "data", **data}.items()}
    return load_data(resolve(Options(model="mlpf", recipe="tiny", set=fields)), Context(Path("cache")))


@pytest.mark.parametrize("seed", range(5))
def test_each_epoch_has_every_event_once_in_batches_of_one_group(seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 3, 16], size=100)
    order = GroupedOrder(random.integers(1, 300, size=100), sizes, seed)
    steps = order.steps_per_epoch
    assert steps == sum(-(-np.sum(sizes == size) // size) for size in (1, 3, 16))
    epochs = [[order.examples(epoch * steps + step) for step in range(steps)] for epoch in range(2)]
    for batches in epochs:
        assert sorted(np.concatenate(batches)) == list(range(100))
        assert all(len(set(sizes[batch])) == 1 and len(batch) <= sizes[batch[0]] for batch in batches)
        assert sorted(map(len, batches)) == sorted(order.batch_shapes()[1])
    first, second = ([sizes[batch[0]] for batch in batches] for batches in epochs)
    assert sorted(first) != first != second


def test_a_data_sets_share_of_the_batch():
    events = Subset(loaded(dataset="long,short").train, np.arange(2, 16))
    order = EventPipeline(None, {"long": 0.25}).order(events, 8, seed=0)
    batches = [events.lengths[order.examples(step)].tolist() for step in range(order.steps_per_epoch)]
    assert sorted(batches) == [[8] * 8, [40, 40], [40, 40], [40, 40]]
    with pytest.raises(UsageError, match="lon is not one of the training data sets; did you mean long"):
        EventPipeline(None, {"lon": 0.25}).order(events, 8, seed=0)


def test_other_data_sets_are_evaluated_and_events_stay_in_memory():
    data = loaded(dataset="long", eval_dataset="short", keep_in_memory=True)
    assert (data.train.sample.names, data.eval.sample.names) == (("long",), ("short",))
    first = data.train.read(np.array([3, 1]))
    again = data.train.read(np.array([1, 2, 3]))
    assert again[0]["X"] is first[1]["X"] and again[2]["X"] is first[0]["X"]
    np.testing.assert_array_equal(again[1]["X"], event(40, 2)["X"])
