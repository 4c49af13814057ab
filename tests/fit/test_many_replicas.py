"""`tf_examples.fit` on real ranks and devices, against stock `model.fit` in one process."""

import functools
import json
import sys
from pathlib import Path

import fit_script
import keras
import numpy as np
import pytest
from fit_programs import PROGRAMS, tokens
from fit_script import run_program, stock_fit
from support import ROOT, mpirun, needs_horovod, needs_mpirun, run, shares_fixtures, stack_python

pytestmark = [pytest.mark.slow, shares_fixtures("fit")]

# These need a kind of collective, or a place for the update, that the others do not.
ONE_OF_EACH_KIND = ["masked_tagger", "loss_and_metrics_over_the_whole_batch", "gan_with_two_optimizers"]
# In one process the step is Keras's own, so these differ in how their data is read or their step is called.
IN_ONE_PROCESS = [
    "nested_inputs_and_outputs",
    "clipping_decay_average_and_schedule",
    "repeated_dataset",
    "dataset_of_unknown_length_and_width",
    "py_dataset",
    "adapted_layers",
    "unbuilt_model_in_groups_of_steps",
    "decorated_step_with_added_losses",
    "model_with_its_own_fit",
    "ragged_rows",
]
BEHAVIOURS = [
    "unseeded_numpy",
    "different_first_weights",
    "callbacks_on_rank_zero_alone",
    "logs_of_each_batch",
    "rest_of_the_script",
    "shuffles",
    "random_draws",
    "failures",
]


@functools.cache
def stock(name):
    return run_program(name, stock_fit)


def difference(outcome, expected):
    """The largest difference in the weights or the history."""
    assert list(outcome["history"]) == list(expected["history"]) and outcome["epochs"] == expected["epochs"]
    pairs = [(outcome["weights"], expected["weights"])]
    pairs += [(outcome["history"][name], values) for name, values in expected["history"].items()]
    return max(np.abs(np.subtract(own, theirs)).max() for own, theirs in pairs)


def start(ranks, names, env=None, python=sys.executable, folder=".", **flags):
    launcher = mpirun(ranks) if ranks > 1 else []
    return run([*launcher, python, ROOT / "tests" / "fit_script.py", json.dumps(flags), *names], env, folder)


def results_of(ranks, folder="."):
    return [json.loads(Path(folder, f"rank-{rank}.json").read_text()) for rank in range(ranks)]


def on_ranks(ranks, names, folder=".", **options):
    job = start(ranks, names, folder=folder, **options)
    assert job.wait() == 0, job.stderr
    return results_of(ranks, folder)


def assert_as_stock(results, names):
    differences = {name: max(difference(rank[name], stock(name)) for rank in results) for name in names}
    assert {name: value for name, value in differences.items() if not value < 1e-5} == {}
    assert all(rank[name]["weights"] == results[0][name]["weights"] for rank in results for name in names)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in IN_ONE_PROCESS else pytest.mark.exhaustive) for name in PROGRAMS]
)
def test_one_process_gives_the_weights_and_history_of_keras(name):
    assert difference(run_program(name), stock(name)) < 1e-5


@needs_mpirun
def test_three_ranks_give_them_and_sigterm_on_one_saves_and_ends_all_with_status_143():
    names = ["decorated_step_with_added_losses", "synchronised_batch_norm", "generator"]
    job = start(3, [*names, "terminated"], strategy="multi_worker")
    assert job.wait() == 143 and job.stderr.count("stopped at step 5, saved in") == 1, job.stderr
    assert_as_stock(results_of(3), names)
    assert difference(run_program("resumable", model_dir="run"), stock("resumable")) < 1e-5


def test_two_devices_give_them_and_the_script_goes_on():
    names = ["binary_with_class_weights", "accumulation_and_loss_scale", "variational_autoencoder"]
    (results,) = on_ranks(1, [*names, "rest_of_the_script", "random_draws"], num_devices=2)
    assert (results["world"]["strategy"], results["world"]["replicas"]) == ("mirrored", 2)
    assert_as_stock([results], names)
    assert_script_went_on(results["rest_of_the_script"])
    assert np.abs(results["random_draws"]).mean() > 0.1


@pytest.mark.exhaustive
@needs_mpirun
@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (1, {"num_devices": 3}),
        (2, {"strategy": "multi_worker"}),
        (3, {"strategy": "multi_worker"}),
        (3, {"strategy": "multi_worker", "env": {"TF_EXAMPLES_OPEN_PORTS": "1"}}),
        pytest.param(2, {"strategy": "horovod"}, marks=needs_horovod),
        pytest.param(3, {"strategy": "horovod"}, marks=needs_horovod),
    ],
    ids=["mirrored-3", "shared-memory-2", "shared-memory-3", "tf.distribute-3", "horovod-2", "horovod-3"],
)
def test_every_strategy_gives_them_for_every_program(ranks, options):
    assert_as_stock(on_ranks(ranks, PROGRAMS, **options), PROGRAMS)


@pytest.mark.exhaustive
@needs_mpirun
def test_no_program_gives_them_without_the_reduction():
    outcomes = on_ranks(2, ["without_reduction"], strategy="multi_worker")[0]["without_reduction"]
    assert list(outcomes) == list(PROGRAMS)
    assert all("the weights of rank 1 differ" in outcome["error"] for outcome in outcomes.values()), outcomes


@pytest.mark.exhaustive
@needs_mpirun
@pytest.mark.parametrize("name", ["applications", "keras_hub"])
def test_models_of_other_projects(name):
    if name == "keras_hub":
        pytest.importorskip(name, reason="KerasHub is absent, or does not import with this Keras", exc_type=ImportError)
    expected = fit_script.train_other_projects_model(name, stock_fit)
    for results in on_ranks(2, [name], strategy="multi_worker"):
        assert difference(results[name], expected) < 1e-5


@pytest.mark.exhaustive
def test_the_oldest_keras_and_tensorflow_give_the_same_on_one_device_and_two():
    python = stack_python("intel-cpu")
    (alone,) = on_ranks(1, ONE_OF_EACH_KIND, python=python)
    (mirrored,) = on_ranks(1, ONE_OF_EACH_KIND, python=python, num_devices=2)
    assert max(difference(mirrored[name], alone[name]) for name in ONE_OF_EACH_KIND) < 1e-5


@pytest.fixture(scope="module")
def horovod(tmp_path_factory):
    """One job under Horovod does everything, and is then killed."""
    folder = tmp_path_factory.mktemp("horovod")
    job = start(2, [*BEHAVIOURS, *ONE_OF_EACH_KIND, "killed"], folder=folder, strategy="horovod")
    assert job.wait() != 0 and "signal 9" in job.stderr + job.stdout, job.stderr
    return folder, results_of(2, folder)


def assert_script_went_on(results):
    keras.utils.set_random_seed(3)
    model, arguments = PROGRAMS["masked_tagger"]()
    model.fit(**arguments, verbose=0)
    x, y = tokens(7, 2)
    assert results["reloaded"]
    np.testing.assert_allclose(results["scores"], model.evaluate(x, y, batch_size=5, verbose=0), atol=1e-5)
    np.testing.assert_allclose(results["predictions"], model.predict(x, verbose=0), atol=1e-5)


@needs_horovod
class TestTwoRanksUnderHorovod:
    def test_they_give_the_weights_and_history_of_keras(self, horovod):
        _, results = horovod
        assert [rank["world"]["is_chief"] for rank in results] == [True, False]
        assert_as_stock(results, ONE_OF_EACH_KIND)

    def test_they_start_from_the_weights_and_random_state_of_rank_zero(self, horovod):
        _, (first, second) = horovod
        assert difference(second["different_first_weights"], stock("plain_classifier")) < 1e-5
        assert first["unseeded_numpy"] == second["unseeded_numpy"]

    def test_callbacks_on_rank_zero_alone_decide_for_all(self, horovod):
        expected = stock("callbacks_that_decide")
        assert len(expected["epochs"]) < 12 and len(set(expected["history"]["learning_rate"])) > 2
        for results in horovod[1]:
            outcome = results["callbacks_on_rank_zero_alone"]
            assert outcome["epochs"] == expected["epochs"]
            np.testing.assert_allclose(outcome["weights"], expected["weights"], atol=1e-5)

    def test_callbacks_see_the_logs_of_the_whole_batch(self, horovod):
        expected = fit_script.logs_of_each_batch(stock_fit)["batches"]
        for results in horovod[1]:
            np.testing.assert_allclose(results["logs_of_each_batch"]["batches"], expected, atol=1e-5)

    def test_the_script_goes_on_and_each_file_is_written_once(self, horovod):
        folder, results = horovod
        assert_script_went_on(results[1]["rest_of_the_script"])
        written = sorted(name for rank in results for name in rank["rest_of_the_script"]["written"])
        assert written == ["epoch.keras", "epoch.keras", "model.keras", "part.keras", "rank-0.keras", "rank-1.keras"]
        assert [line[0] for line in (folder / "log.csv").read_text().splitlines()] == ["e", "0", "1"]

    def test_any_shuffle_gives_each_example_once_an_epoch(self, horovod):
        for kind, sightings in horovod[1][0]["shuffles"].items():
            assert sightings == [2] * 38, kind

    def test_replicas_draw_different_noise(self, horovod):
        assert np.abs(horovod[1][0]["random_draws"]).mean() > 0.1

    def test_an_exception_on_one_rank_is_raised_on_all(self, horovod):
        first, second = (results["failures"] for results in horovod[1])
        assert first["callback"]["error"] == "RunError: rank 1: KeyError: 'only here'"
        assert second["callback"]["error"] == "KeyError: 'only here'"
        assert first["generator"]["error"].startswith("RunError: rank 1: ")
        assert all("only here" in rank["generator"]["error"] for rank in (first, second))

    def test_data_that_a_rank_has_sharded_is_refused(self, horovod):
        for results in horovod[1]:
            assert "do not shard it" in results["failures"]["own arrays"]["error"]
            assert "take out `.shard(...)`" in results["failures"]["own shard"]["error"]

    def test_after_sigkill_one_process_resumes_with_the_state_of_the_callbacks(self, horovod):
        folder, _ = horovod
        steps = []
        counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: steps.append(batch))
        resumed = run_program("resumable", model_dir=folder / "run", callbacks=[counter])
        assert difference(resumed, stock("resumable")) < 1e-5
        assert len(steps) == 4 * len(resumed["epochs"]) - 10 > 0


@pytest.mark.exhaustive
@needs_horovod
def test_an_uncaught_exception_on_one_rank_ends_the_job_with_its_message():
    job = start(2, ["uncaught"], strategy="horovod")
    assert job.wait() == 1 and not job.survivors()
    assert "KeyError: 'only here'" in job.stderr and "fail_on_rank_one" in job.stderr
