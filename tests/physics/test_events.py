"""Event files, the simulation, and the physics metrics."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from event_files import event, published
from hypothesis import given
from hypothesis import strategies as st
from support import sample

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.data import tfds
from tf_examples.data.order import LengthOrder, padded_length
from tf_examples.tasks.particle_flow.events.catalog import find_data_sets
from tf_examples.tasks.particle_flow.events.columns import CLASS_CODES, four_vectors
from tf_examples.tasks.particle_flow.events.detector import Particles, _attach
from tf_examples.tasks.particle_flow.events.source import Expected, StoredEvents
from tf_examples.tasks.particle_flow.measure import compare, match, physics_metrics


def stored(path="data", split="train", limit=None):
    sets = find_data_sets([Path(path)], Path("cache"))
    return StoredEvents([each[split] for each in sets], limit, Expected("clic", 17, 3, 6), Path("cache"))


def test_both_versions_and_parquet_give_the_same_events():
    made = [event(length, length) for length in (5, 9)]
    published("old/set/1.5.0", made)
    wide = [
        {
            key: np.c_[rows[:, :7], np.ones((len(rows), 5)), rows[:, 7:] - 1, rows[:, :1]] if key != "X" else rows
            for key, rows in e.items()
        }
        for e in made
    ]
    for config, one in enumerate(wide, 1):
        published(f"new/set/{config}/3.2.0", [{key.replace("ygen", "ytarget"): rows for key, rows in one.items()}])
    published("new/set/1/3.1.0", made * 2)
    columns = {}
    for key in made[0]:
        for kind, name in ((1, "track"), (2, "cluster")):
            rows = [e[key][e["X"][:, 0] == kind] for e in made]
            rows = [
                r[:, : 15 + kind] if key == "X" else np.c_[np.take(CLASS_CODES, r[:, 0].astype(int)), r[:, 1:7]]
                for r in rows
            ]
            columns[f"{key}_{name}"] = [[each.tolist() for each in rows]]
    pq.write_table(pa.table(columns), "events.parquet")
    for path, width in (("old", 8), ("new", 8), ("events.parquet", 7)):
        for found, expected in zip(stored(path).read(np.arange(len(stored(path)))), made, strict=True):
            np.testing.assert_array_equal(found["X"], expected["X"])
            np.testing.assert_array_equal(found["truth"][:, :width], expected["ygen"][:, :width])


@pytest.mark.parametrize(("name", "count"), [("parquet_v1", 20), ("tfds_v1", 16), ("tfds_v3", 9)])
def test_the_files_of_upstreams_builders(name, count):
    source = stored(sample(f"mlpf-formats/{name}"))
    batch = source.fetch(np.arange(count))
    assert len(source) == count and set(batch["truth"][..., 0].flat) == set(range(6))
    np.testing.assert_array_equal(batch["truth"][..., :7], batch["baseline"][..., :7])


def test_data_sets_mix_by_name_and_a_limit_is_for_each(monkeypatch, capsys):
    (
        published("data/a/1.5.0", [event(4)] * 5, "a"),
        published("data/b/1.5.0", [event(6)] * 2, "b"),
        published("data/c/1.5.0", [event(6)], "c"),
    )
    monkeypatch.setenv("TFDS_DATA_DIR", "data")
    dispatch(["prepare", "--model=mlpf", "--recipe=tiny", "--dataset=a:1.5.0,b", "--set=data.train_events=3"])
    assert json.loads(capsys.readouterr().out)["train_examples"] == 5
    with pytest.raises(UsageError, match=r"has version 1.5.0; expected 2.0.0"):
        tf_examples.train("mlpf", recipe="tiny", data="a:2.0.0")


def changed(key, row, column, value, length=5):
    made = event(length)
    made[key][row, column] = value
    return made


@pytest.mark.parametrize(
    ("made", "version", "words"),
    [
        (lambda: {**event(5), "X": np.ones((5, 42))}, "1.5.0", "X is 42 wide, and the clic schema expects 17"),
        (
            lambda: {key: rows[:, : 17 if key == "X" else 6] for key, rows in event(5).items()},
            "1.5.0",
            "6 wide; expected",
        ),
        (lambda: {"X": event(5)["X"], "ycand": event(5)["ycand"]}, "1.5.0", "has the keys X, ycand; expected"),
        (lambda: event(5), "4.0.0", "version 4.0.0, as array_record; expected 1.5.0 to 3.x"),
        (lambda: changed("ygen", 1, 0, 211), "1.5.0", "event 0 has the class 211"),
        (lambda: event(50_001), "1.5.0", "more than the limit of 50,000"),
    ],
)
def test_wrong_files_say_what_was_found_and_expected(made, version, words):
    published(f"data/{version}", [made()])
    with pytest.raises(UsageError, match=words):
        stored()


def test_a_cut_shard_is_named_and_nan_inputs_are_counted(capsys):
    shard = published("data/1.5.0", [changed("X", [1, 2], 8, np.nan), event(4)])
    assert np.isfinite(stored().fetch(np.arange(2))["X"]).all()
    assert "2 input values in 1 events are NaN" in capsys.readouterr().err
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
        assert len(batch) <= size and (
            len(batch) == 1 or len(batch) * padded_length(lengths[batch].max()) <= (budget or np.inf)
        )


def test_length_order_pads_little_and_changes_each_epoch():
    lengths = np.random.default_rng(0).normal(140, 40, 5000).clip(40).astype(int)
    order = LengthOrder(lengths, 50, 0)
    first, second = ([order.examples(epoch * 100 + step) for step in range(100)] for epoch in (0, 1))
    assert sum(50 * padded_length(lengths[batch].max()) for batch in first) < 1.04 * lengths.sum()
    assert len({frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}) < 5


def particles(*rows):
    return np.array([[kind, 0, pt, eta, np.sin(phi), np.cos(phi), pt * np.cosh(eta)] for kind, pt, eta, phi in rows])


def test_matching_wraps_phi_and_has_a_reach():
    true, found = particles((1, 10, 0, 3.13), (1, 20, 1, 0)), particles((1, 11, 0.05, -3.13), (1, 20, 1.11, 0))
    np.testing.assert_allclose(match(four_vectors(true), four_vectors(found)), [[10, 11]])


def test_metrics_of_known_responses():
    truth = particles((1, 30, 0, 0), (3, 10, 0, 0.2), (2, 1, 1, 3))
    scale = [1, 1, 0.9, 1, 1, 1, 0.9]
    made = [
        {
            "truth": truth,
            "baseline": truth * scale,
            "model": particles((1, 30 * r, 0, 0), (2, 10 * r, 0, 0.2), (0, 9, 1, 3)),
        }
        for r in (0.8, 0.9, 1.0, 1.2, 1.3)
    ]
    metrics = physics_metrics(compare(made, "ee_genkt", 5.0), ["none", "charged", "neutral", "photon"])
    expected = {
        "jet_iqr": 0.3,
        "jet_median": 1,
        "jet_matched": 1,
        "baseline_jet_iqr": 0,
        "baseline_jet_median": 0.9,
        "baseline_met_median": 0.9,
    }
    expected |= {
        "efficiency/charged": 1,
        "efficiency/photon": 0,
        "fake_rate/neutral": 1,
        "baseline_fake_rate/neutral": 0,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_every_particle_that_merges_into_a_cluster_counts():
    vectors = np.array([[9.0, 0, 0, 9], [5, 0, 0, 5], [2, 0, 0, 2], [1, 0, 0, 1]])
    targets = _attach(Particles(vectors, np.array([1, 3, 3, 2]), np.array([1, 0, 0, 0])), np.array([0]), vectors[:, 3:])
    assert targets[:, [0, 6]].tolist() == [[1, 9], [3, 8]]


@pytest.mark.slow
def test_the_simulation_is_calibrated_repeats_and_opens_in_tensorflow_datasets():
    for folder, count in (("data", 300), ("again", 3)):
        dispatch(["mlpf", "simulate", f"--data_dir={folder}", f"--ntrain={count}", "--ntest=3"])
    source = stored()
    assert 125 < source.lengths.mean() < 155 and 30 < source.lengths.std() < 50
    assert stored("again").fingerprint == stored(limit=3).fingerprint != stored(split="test").fingerprint
    made = source.read(np.arange(300))
    metrics = physics_metrics(compare(made, "ee_genkt", 5.0, ["baseline"]), [])
    assert 0.05 < metrics["baseline_jet_iqr"] < 0.08 and abs(metrics["baseline_jet_median"] - 1) < 0.02
    builder = tfds.import_tfds().builder_from_directory("data/clic_fastsim_ttbar_pf/1.5.0")
    np.testing.assert_array_equal(builder.as_data_source("train")[7]["X"], made[7]["X"])
