"""Reading event files, and batching events by length."""

import json
from pathlib import Path

import numpy as np
import pytest
from event_files import CLIC, event, parquet_file, published
from hypothesis import given
from hypothesis import strategies as st
from support import sample

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.data.order import LengthOrder, padded_length
from tf_examples.data.source import Subset
from tf_examples.tasks.particle_flow.data import EventMetadata, EventSplits
from tf_examples.tasks.particle_flow.definition import count_classes
from tf_examples.tasks.particle_flow.events.columns import PARTICLE_WITHOUT_JET, Cluster, Particle
from tf_examples.tasks.particle_flow.events.source import Events
from tf_examples.tasks.particle_flow.events.stored import StoredEvents
from tf_examples.tasks.particle_flow.readers.find import find_data_sets, training_shards


def stored(path="data"):
    data_sets = find_data_sets([Path(path)], Path("cache"))
    return StoredEvents(training_shards(data_sets), None, CLIC, Path("cache"))


def as_version_3(made):
    """Version 3 has another key for the truth and six more columns, and counts its jets from 0."""

    def widen(rows):
        before_jet = np.ones((len(rows), 5))
        after_jet = rows[:, Particle.PDG]
        return np.column_stack([rows[:, PARTICLE_WITHOUT_JET], before_jet, rows[:, Particle.jet_idx] - 1, after_jet])

    return {"X": made["X"], "ytarget": widen(made["ygen"]), "ycand": widen(made["ycand"])}


def test_both_versions_and_parquet_give_the_same_events():
    made = [event(5, seed=5), event(9, seed=9)]
    published("old/set/1.5.0", made)
    published("new/set/1/3.2.0", [as_version_3(made[0])])
    published("new/set/2/3.2.0", [as_version_3(made[1])])
    published("new/set/1/3.1.0", made * 2)  # an older version, which must be passed over
    parquet_file("events.parquet", made)

    for path, columns in (("old", slice(None)), ("new", slice(None)), ("events.parquet", PARTICLE_WITHOUT_JET)):
        source = stored(path)
        for found, expected in zip(source.read(np.arange(len(source))), made, strict=True):
            np.testing.assert_array_equal(found["X"], expected["X"])
            np.testing.assert_array_equal(found["truth"][:, columns], expected["ygen"][:, columns])


@pytest.mark.parametrize(("name", "count"), [("parquet_v1", 20), ("tfds_v1", 16), ("tfds_v3", 9)])
def test_the_files_of_upstreams_builders(name, count):
    source = stored(sample(f"mlpf-formats/{name}"))
    batch = source.fetch(np.arange(count))
    assert len(source) == count
    assert set(batch["truth"][..., Particle.PDG].flat) == set(range(6))
    np.testing.assert_array_equal(
        batch["truth"][..., PARTICLE_WITHOUT_JET], batch["baseline"][..., PARTICLE_WITHOUT_JET]
    )


def test_data_sets_mix_by_name_and_a_limit_is_for_each(monkeypatch, capsys):
    published("data/a/1.5.0", [event(4)] * 5, "a")
    published("data/b/1.5.0", [event(6)] * 2, "b")
    published("data/c/1.5.0", [event(6)], "c")
    monkeypatch.setenv("TFDS_DATA_DIR", "data")
    dispatch(["prepare", "--model=mlpf", "--recipe=tiny", "--dataset=a:1.5.0,b", "--set=data.train_events=3"])
    assert json.loads(capsys.readouterr().out)["train_examples"] == 5
    with pytest.raises(UsageError, match=r"has version 1.5.0; expected 2.0.0"):
        tf_examples.train("mlpf", recipe="tiny", data="a:2.0.0")


def changed(key, row, column, value):
    made = event(5)
    made[key][row, column] = value
    return made


@pytest.mark.parametrize(
    ("make_event", "version", "message"),
    [
        (lambda: {**event(5), "X": np.ones((5, 42))}, "1.5.0", "X is 42 wide, and the clic schema expects 17"),
        (lambda: {**event(5), "ygen": np.ones((5, 6)), "ycand": np.ones((5, 6))}, "1.5.0", "6 wide; expected"),
        (lambda: {"X": event(5)["X"], "ycand": event(5)["ycand"]}, "1.5.0", "has the keys X, ycand; expected"),
        (lambda: event(5), "4.0.0", "version 4.0.0, as array_record; expected 1.5.0 to 3.x"),
        (lambda: changed("ygen", 1, Particle.PDG, 211), "1.5.0", "event 0 has the class 211"),
        (lambda: event(50_001), "1.5.0", "more than the limit of 50,000"),
    ],
)
def test_wrong_files_say_what_was_found_and_expected(make_event, version, message):
    published(f"data/{version}", [make_event()])
    with pytest.raises(UsageError, match=message):
        stored()


def test_a_folder_or_a_file_of_something_else_is_refused():
    Path("data").mkdir()
    Path("data/notes.txt").write_text("no events")
    with pytest.raises(UsageError, match=r"data holds no dataset_info\.json and no parquet file"):
        stored()
    with pytest.raises(UsageError, match=r"notes\.txt is not a parquet file of events"):
        stored("data/notes.txt")


def test_what_is_left_out_is_counted_on_every_run():
    published("data/set/1/1.5.0", [event(0), changed("X", [1], Cluster.z, 1e9), event(4), event(5)])
    published("data/set/2/1.5.0", [event(6)])
    shards = training_shards(find_data_sets([Path("data")], Path("cache")))
    for _ in range(2):
        assert StoredEvents(shards, 2, CLIC, Path("cache")).skipped == {
            "events without elements": 1,
            "events after the first 2 (data.train_events, data.eval_events)": 2,
            "input values clipped to 1,000,000": 1,
        }


def test_an_event_has_one_identity_in_any_file_and_its_classes_are_counted():
    made = [event(5, seed=5), event(9, seed=9), event(7, seed=7)]
    published("data/1.5.0", made)
    parquet_file("events.parquet", made[::-1])
    events = stored()
    assert len(set(events.identities())) == 3
    assert list(events.identities()) == list(stored("events.parquet").identities()[::-1])
    assert list(events.identities()) == list(Events.identities(events))

    splits = EventSplits(events, None, EventMetadata(CLIC, Path("cache")), scaling_events=None)
    counted = count_classes(splits, Subset(events, np.array([1])))
    assert counted.counts == np.bincount(made[1]["ygen"][:, Particle.PDG].astype(int), minlength=6).tolist()
    np.testing.assert_array_equal(events.class_counts(6), Events.class_counts(events, 6))


def test_a_cut_shard_is_named_and_nan_inputs_are_counted():
    shard = published("data/1.5.0", [changed("X", [1, 2], Cluster.z, np.nan), event(4)])
    assert np.isfinite(stored().fetch(np.arange(2))["X"]).all()
    assert stored().skipped == {"NaN or infinite values read as 0": 2}
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(UsageError, match=shard.name):
        stored()


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=80), st.integers(1, 9), st.none() | st.integers(1, 9000))
def test_length_order_draws_each_once_an_epoch_within_its_budget(lengths, size, budget):
    lengths = np.array(lengths)
    order = LengthOrder(lengths, size, 0, budget)
    batches = [order.examples(order.steps_per_epoch + step) for step in range(order.steps_per_epoch)]
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) <= size
        assert len(batch) == 1 or len(batch) * padded_length(lengths[batch].max()) <= (budget or np.inf)


def test_length_order_pads_little_and_changes_each_epoch():
    lengths = np.random.default_rng(0).normal(140, 40, 5000).clip(40).astype(int)
    order = LengthOrder(lengths, 50, 0)
    first_epoch = [order.examples(step) for step in range(100)]
    second_epoch = [order.examples(step) for step in range(100, 200)]
    assert sum(50 * padded_length(lengths[batch].max()) for batch in first_epoch) < 1.04 * lengths.sum()
    assert len({frozenset(batch) for batch in first_epoch} & {frozenset(batch) for batch in second_epoch}) < 5


def test_named_evaluation_events_leave_the_training_folder(capsys):
    Path("data").mkdir()
    parquet_file("data/a.parquet", [event(5, seed) for seed in range(4)])
    parquet_file("data/b.parquet", [event(5, seed) for seed in range(4, 7)])
    dispatch(["prepare", "--model=mlpf", "--recipe=tiny", "--data_dir=data", "--eval_data=data/b.parquet"])
    assert json.loads(capsys.readouterr().out)["splits"] == {"train": 4, "validation": 3}
