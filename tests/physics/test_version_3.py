"""Version 3 of the data: its truth, its configs, its schemas, and the jets that follow from it."""

import itertools
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import yaml
from event_files import CLIC, event, event_v3, published
from released.comparison import assert_close
from support import cli, sample

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.stored import write_recipe_file
from tf_examples.data import tfds
from tf_examples.models.physics.schemas import SCHEMAS
from tf_examples.tasks.particle_flow.events.columns import CLASS_CODES
from tf_examples.tasks.particle_flow.events.jets import JetDefinition
from tf_examples.tasks.particle_flow.events.source import Events, Sample
from tf_examples.tasks.particle_flow.events.stored import StoredEvents
from tf_examples.tasks.particle_flow.readers.find import find_data_sets, training_shards
from tf_examples.tasks.particle_flow.readers.tfds_folders import folders_named
from tf_examples.tasks.particle_flow.scoring import jet_definition


def stored(*paths, schema="clic"):
    data_sets = find_data_sets([Path(path) for path in paths], Path("cache"))
    return StoredEvents(training_shards(data_sets), None, SCHEMAS[schema], Path("cache"))


def write_with_awkward(path, events):
    """As upstream's preprocessing writes them: one record, with the classes as codes."""
    columns = {"genmet": [float(made["genmet"]) for made in events]}
    columns |= {key[:-1]: [made[key].tolist() for made in events] for key in ("genjets", "targetjets")}
    for key, (kind, element_type) in itertools.product(("X", "ytarget", "ycand"), (("track", 1), ("cluster", 2))):
        parts = [made[key][made["X"][:, 0] == element_type] for made in events]
        if key != "X":
            for rows in parts:
                rows[:, 0] = np.take(CLASS_CODES, rows[:, 0].astype(int))
        columns[f"{key}_{kind}"] = [rows.tolist() for rows in parts]
    ak.to_parquet(ak.Record(columns), path)


def test_the_generators_truth_and_the_pileup_are_read_and_padded():
    made = [event_v3(30, seed=1), event_v3(1, seed=2), event_v3(12, seed=3)]
    made[1] |= {"genjets": np.zeros((0, 4)), "targetjets": np.zeros((0, 4))}
    published("data/set/1/3.2.0", made)
    write_with_awkward("events.parquet", made)
    for source in (stored("data"), stored("events.parquet")):
        for found, expected in zip(source.read(np.arange(3)), made, strict=True):
            for key in ("genjets", "targetjets", "genmet"):
                np.testing.assert_allclose(found[key], expected[key], rtol=1e-6)
            shares = expected["ytarget"][:, 7] * (expected["ytarget"][:, 0] > 0)
            np.testing.assert_allclose(np.sort(found["pileup"]), np.sort(shares), rtol=1e-6)
        batch = source.fetch(np.array([1, 2]))
        assert batch["genjets"].shape == (2, len(made[0]["genjets"]), 4)
        assert batch["pileup"].shape == batch["X"].shape[:2]
        assert batch["genmet"].tolist() == [12, 13]


def test_upstreams_own_files_are_read_as_tensorflow_datasets_reads_them():
    folder = sample("mlpf-formats/tfds_v3/clic_edm_ttbar_pf/1/3.2.0")
    theirs = tfds.import_tfds().builder_from_directory(str(folder)).as_data_source("train")
    source = stored(folder)
    assert source.sample == Sample(("clic_edm_ttbar_pf",), 3)
    for found, expected in zip(source.read(np.arange(9)), theirs, strict=True):
        for key in ("X", "genjets", "targetjets", "genmet"):
            np.testing.assert_array_equal(found[key], expected[key])
        np.testing.assert_array_equal(found["pileup"], expected["ytarget"][:, 7] * (expected["ytarget"][:, 0] > 0))


def test_configs_are_chosen_in_order_and_an_older_copy_is_passed_over():
    for config in (1, 2, 3, 10):
        published(f"data/set/{config}/3.2.0", [event_v3(config)])
    published("data/set/1.5.0", [event(7)])

    def lengths(name):
        return stored(*folders_named(name, "data")).lengths.tolist()

    assert lengths("set") == lengths("set:3.2.0") == [1, 2, 3, 10]
    assert (lengths("set/10"), lengths("set/2-3:3.2.0"), lengths("set:1.5.0")) == ([10], [2, 3], [7])
    for name, message in (("set/1-10", "no config 4; it has 1, 2, 3, 10$"), ("set/3-1", "lower number first")):
        with pytest.raises(UsageError, match=message):
            lengths(name)


def test_a_mixture_of_versions_has_only_what_all_have():
    published("data/a/1.5.0", [event(4)], "a")
    published("data/b/1/3.2.0", [event_v3(4)], "b")
    source = stored("data")
    assert source.sample == Sample(("a", "b"), 1)
    assert set(source.fetch(np.array([1, 0]))) == {"X", "truth", "baseline"}


def test_hits_are_told_from_delphes_and_have_no_baseline():
    hits = event_v3(9, schema=SCHEMAS["cld_hits"])
    published("hits/1/3.2.0", [hits | {"ycand": 0 * hits["ycand"]}])
    published("delphes/1.2.0", [event(9) | {"X": hits["X"]}])
    assert not stored("hits", schema="cld_hits").has_baseline
    assert stored("delphes", schema="delphes").has_baseline
    for folder, schema, message in (
        ("hits", "delphes", "version 3, whose columns are not .* to clic_hits_v3 or cld_hits$"),
        ("hits", "clic_hits", "X is 12 wide.* to clic_hits_v3 or cld_hits$"),
        ("delphes", "clic_hits_v3", "version 1, whose columns are not .* to delphes$"),
    ):
        with pytest.raises(UsageError, match=message):
            stored(folder, schema=schema)
    with pytest.raises(UsageError, match=r"data\.target=baseline, but set has no rule-based particles"):
        settings = {"model.schema": "cld_hits", "data.target": "baseline"}
        tf_examples.train("mlpf", recipe="tiny", data="hits", set=settings)


def test_cms_targets_are_relabelled_and_the_missing_pt_is_filled():
    # For each element type, what the classes 0 to 7 become.
    expected = {
        1: [0, 1, 1, 3, 4, 1, 6, 7],
        4: [0, 5, 2, 3, 4, 5, 6, 5],
        5: [0, 2, 2, 3, 4, 5, 2, 2],
        6: [0, 1, 2, 3, 4, 5, 6, 7],
        8: [0, 4, 4, 4, 4, 4, 4, 4],
        9: [0, 3, 3, 3, 3, 3, 3, 3],
        10: [0, 2, 2, 3, 4, 5, 2, 2],
        11: [0, 2, 2, 3, 4, 5, 2, 2],
    }
    made = event_v3(64, schema=SCHEMAS["cms_v3"])
    made["X"][:, 0] = np.repeat(list(expected), 8)
    made["ytarget"][:, 0] = made["ycand"][:, 0] = np.tile(np.arange(8), 8)
    true_pt = made["X"][:, 1].copy()
    made["X"][made["X"][:, 0] == 10, 1] = 0
    published("data/1/3.2.0", [made | {"pythia": np.ones((3, 5))}])

    source = stored("data", schema="cms_v3")
    (found,) = source.read(np.arange(1))
    assert found["truth"][:, 0].reshape(8, 8).tolist() == list(expected.values())
    np.testing.assert_array_equal(found["baseline"][:, 0], made["ycand"][:, 0])
    np.testing.assert_allclose(found["X"][:, 1], true_pt, rtol=1e-5)
    np.testing.assert_array_equal(source.class_counts(9), Events.class_counts(source, 9))
    np.testing.assert_array_equal(source.identities(), Events.identities(source))


@pytest.mark.parametrize(
    ("schema", "version", "settings", "expected"),
    [
        ("clic", 1, {}, ("ee_genkt", 0.7, 5)),
        ("cld", 3, {}, ("ee_genkt", 0.4, 5)),
        ("delphes", 1, {}, ("antikt", 0.4, 5)),
        ("cms_v3", 3, {}, ("antikt", 0.4, 3)),
        ("clic", 1, {"jet_algorithm": "antikt"}, ("antikt", 0.4, 5)),
        ("clic", 3, {"jet_radius": 1, "least_jet_pt": 15}, ("ee_genkt", 1, 15)),
    ],
)
def test_jets_follow_the_data_unless_they_are_set(schema, version, settings, expected):
    recipe = resolve(Options(model="mlpf", recipe="tiny", set=settings))
    assert jet_definition(recipe, SCHEMAS[schema], Sample((), version)) == JetDefinition(*expected)


def test_a_run_from_before_the_radius_was_a_field_keeps_its_jets():
    def radius():
        return jet_definition(resolve(Options(model_dir="run"), from_run=True), CLIC, Sample((), 3)).radius

    path = Path("run/config.yaml")
    path.parent.mkdir()
    write_recipe_file(path, resolve(Options(model="mlpf", recipe="tiny", set={"jet_algorithm": "ee_genkt"})), {})
    assert radius() == 0.4
    tree = yaml.safe_load(path.read_text())
    del tree["jet_radius"]
    path.write_text(yaml.safe_dump(tree))
    assert radius() == 0.7


@pytest.mark.exhaustive
@pytest.mark.parametrize("schema", ["clic", "cld_hits", "cms_v3"])
def test_training_prediction_plots_and_any_number_of_ranks_give_one_set_of_scores(schema):
    made = [event_v3(10 + 3 * seed, seed, SCHEMAS[schema]) for seed in range(23)]
    if schema == "cld_hits":
        made = [each | {"ycand": 0 * each["ycand"]} for each in made]
    published("data/set/1/3.2.0", made[:12])
    published("test/set/1/3.2.0", made[12:])
    settings = {"model.schema": schema, "physics_events": 10, "data.eval": "test", "data.selection_holdout": 0}
    trained = tf_examples.train("mlpf", recipe="attention_tiny", data="data", model_dir="run", set=settings)["metrics"]
    assert trained["jet_ratio_gen_to_target_pt/med"] == pytest.approx(0.8)
    assert ("baseline_jet_iqr" in trained) == (schema != "cld_hits")
    assert not Path("run/pictures").exists()

    predicted = tf_examples.load("run").predict_files([Path("test")], Path())["metrics"]
    assert_close(trained, predicted, 1e-4)
    assert dispatch(["mlpf", "plots", "--train-dir=run", "--only=gen_jet_response,losses"]) == 0
    assert {path.stem for path in Path("run/pictures").glob("*.pdf")} == {"gen_jet_response", "losses"}
    if schema == "clic":
        ranks = cli("launch", "--np=2", "--", "evaluate", "--model_dir=run").result
        assert ranks["world_size"] == 2
        assert_close(ranks["metrics"], trained, 1e-4)
