"""The file of predictions, read as particleflow's scripts read it."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import vector
from event_files import CLIC, event, event_v3, published
from released import history

from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.tasks.particle_flow.comparison import compare
from tf_examples.tasks.particle_flow.events.jets import JetDefinition
from tf_examples.tasks.particle_flow.events.stored import StoredEvents
from tf_examples.tasks.particle_flow.metrics import physics_metrics
from tf_examples.tasks.particle_flow.predictions_file import read_notes, read_predictions
from tf_examples.tasks.particle_flow.readers.find import find_data_sets, training_shards
from tf_examples.tasks.particle_flow.scoring import PhysicsScorer

FILE = Path("predictions.parquet")


def write(make_event, version, **settings):
    """Write two batches in which the model is the baseline with more momentum, and return the events and scores."""
    published(f"data/{version}", [make_event(length, seed=length) for length in (30, 1, 20, 25)])
    source = StoredEvents(training_shards(find_data_sets([Path("data")], Path("cache"))), None, CLIC, Path("cache"))
    events = source.read(np.arange(4))
    for each in events:
        each["model"] = each["baseline"][:, :7] * np.float32([1, 1, 1.1, 1, 1, 1, 1.1])
        each["probabilities"] = 0.1 + 0.4 * np.eye(6)[each["model"][:, 0].astype(int)]
    recipe = resolve(Options(model="mlpf", recipe="tiny", set={"physics_events": 10, **settings}))
    result = PhysicsScorer(recipe, CLIC, source.sample).write_and_score([events[:2], events[2:]], Path())
    return events, result["metrics"]


def responses(data, reference, method):
    matches = data["matched_jets"][f"{reference}_to_{method}"]
    true_pt, pt = (vector.awk(data["jets"][name]).pt[matches[name]] for name in (reference, method))
    return ak.to_numpy(ak.flatten(pt / true_pt))


def test_todays_scripts_find_our_scores_in_it(capsys):
    events, metrics = write(event_v3, "3.2.0")
    assert "leading target jet" not in capsys.readouterr().err
    data = ak.from_parquet(FILE)
    assert "?" not in str(data.type) and "option" not in str(data.type)
    for pairing in ("gen_to_pred", "gen_to_cand", "gen_to_target", "target_to_pred", "target_to_cand"):
        reference, method = pairing.split("_to_")
        ratios = responses(data, reference, method)
        assert np.median(ratios) == pytest.approx(metrics[f"jet_ratio_{pairing}_pt/med"])
        assert len(ratios) / ak.sum(ak.num(data["jets"][reference])) == metrics[f"jet_ratio_{pairing}_pt/match_frac"]
    np.testing.assert_array_equal(responses(data, "gen", "pred_nopu"), responses(data, "gen", "pred"))
    assert data["genmet"].to_list() == [40, 11, 30, 35]
    assert ak.all(ak.Array(vector.awk(data["jets"]["gen"]), with_name="Momentum4D").energy > 5)
    assert data["particles"]["target"]["ispu"].to_list() == [each["pileup"].tolist() for each in events]
    assert ak.num(data["particles"]["pred"]["ispu"][:, :, 0]).to_list() == [30, 1, 20, 25]
    assert data["inputs"][2].to_list() == events[2]["X"].tolist()

    again = physics_metrics(
        compare(list(read_predictions(FILE)), JetDefinition(**read_notes(FILE)["jets"])), CLIC.classes
    )
    assert {name: again[name] if np.isfinite(again[name]) else None for name in again} == pytest.approx(metrics)


def test_the_scripts_of_version_1_6_find_theirs():
    events, metrics = write(event, "1.5.0")
    data = ak.from_parquet(FILE)
    assert np.median(responses(data, "gen", "pred")) == pytest.approx(metrics["val_jet_med"])
    met = {}
    for name, key in (("gen", "truth"), ("cand", "baseline"), ("pred", "model")):
        particles = data["particles"][name]
        assert np.argmax(particles["cls"], axis=-1).to_list() == [each[key][:, 0].tolist() for each in events]
        met[name] = np.hypot(*(ak.sum(particles["pt"] * particles[part], axis=1) for part in ("cos_phi", "sin_phi")))
    np.testing.assert_allclose(data["genmet"].to_numpy(), met["gen"].to_numpy(), rtol=1e-5)
    assert "genjets" not in next(read_predictions(FILE))


def test_other_jets_than_the_datas_are_warned_of(capsys):
    write(event_v3, "3.2.0", jet_radius=2)
    assert "leading target jet is not the one found with ee_genkt and R = 2" in capsys.readouterr().err


def test_without_physics_there_are_no_jets_and_a_cut_file_is_refused():
    _, metrics = write(event_v3, "3.2.0", physics_events=0)
    assert metrics == {} and "jets" not in ak.from_parquet(FILE).fields
    assert [len(each["model"]) for each in read_predictions(FILE)] == [30, 1, 20, 25]
    ak.to_parquet(ak.Array({"inputs": [[[1.0]]]}), "other.parquet")
    FILE.write_bytes(FILE.read_bytes()[:-20])
    for path in (FILE, Path("other.parquet")):
        with pytest.raises(UsageError, match="is not a whole file of predictions"):
            list(read_predictions(path))


@pytest.mark.exhaustive
def test_plots_draws_the_predictions_of_an_earlier_release(tmp_path):
    history.unpack_run("physics-mlpf-particle_flow", tmp_path)
    command = ["mlpf", "plots", "--train-dir=run", "--only=jet_pt"]
    assert dispatch([*command, "--predictions=predictions"]) == 0
    assert sorted(path.name for path in Path("predictions/plots").iterdir()) == ["jet_pt.pdf", "jet_pt.png"]
    for flag, message in (("--predictions=nowhere", "no parquet file at nowhere"), ("--nevents=0", "at least 1")):
        with pytest.raises(UsageError, match=message):
            dispatch([*command, flag])
