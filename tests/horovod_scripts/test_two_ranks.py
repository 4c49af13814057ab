"""`tf_examples.horovod` on two real ranks, over Horovod and over shared memory."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from horovod_scripts.programs import PROGRAMS, SAVED, Setting, state_of
from support import COMMAND, mpirun, needs_horovod, needs_mpirun, run, shares_fixtures, stack_python

pytestmark = [pytest.mark.slow, shares_fixtures("horovod_scripts")]

SCRIPT = Path(__file__).with_name("one_rank.py")
CHECKS = [
    "collectives_give_the_right_values",
    "other_reductions_and_dtypes",
    "a_barrier_waits",
    "objects_travel",
    "variables_travel_but_dropout_differs",
    "local_variables_stay_local",
]
HOROVOD_CHECKS = [
    *CHECKS,
    "gradients_are_horovods",
    "a_rank_can_run_out_of_data",
    "xla_is_refused",
    "xla_is_not_chosen_on_an_accelerator",
    "callbacks_set_the_rate_and_average_the_logs",
    "a_run_resumes_from_rank_zeros_file",
]
OLD_SCRIPTS = ["old_keras", "old_tape"]
LOAD_WITH_KERAS_ALONE = """
import json, sys, warnings
sys.modules.update(horovod=None, tf_examples=None)
import keras, numpy as np
warnings.filterwarnings("error", "Skipping variable loading")
states = []
for path in sys.argv[1:]:
    model = keras.saving.load_model(path)
    variables = model.weights + [v for v in model.optimizer.variables if v.name != "learning_rate"]
    states.append(np.concatenate([np.ravel(v.numpy()) for v in variables]).tolist())
print(json.dumps(states))
"""


def run_in(folder, command):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return run(command)


@pytest.fixture(scope="module")
def horovod_job(tmp_path_factory):
    """It ends with an exception on rank 1, while rank 0 sleeps."""
    folder = tmp_path_factory.mktemp("horovod")
    names = [*OLD_SCRIPTS, *HOROVOD_CHECKS, *PROGRAMS, "fail"]
    return folder, run_in(folder, [*mpirun(2), sys.executable, SCRIPT, *names])


def assert_passed(folder, name):
    for rank in (0, 1):
        report = (folder / f"{name}-{rank}.txt").read_text()
        assert report == "passed", report


def states_on_ranks(folder, name):
    assert_passed(folder, name)
    return [np.load(folder / f"{name}-{rank}.npy") for rank in (0, 1)]


def assert_equals_one_process(folder, name):
    first, second = states_on_ranks(folder, name)
    np.testing.assert_array_equal(first, second)
    assert np.isfinite(first).all()
    tolerance = 1e-3 if name == "mixed_float16" else 1e-5
    np.testing.assert_allclose(first, state_of(PROGRAMS[name](Setting(on_ranks=False))), rtol=0, atol=tolerance)


def assert_learned(folder, name):
    assert_passed(folder, name)
    first, second = (np.load(folder / f"{name}-{rank}.npz") for rank in (0, 1))
    np.testing.assert_array_equal(first["weights"], second["weights"])
    assert first["accuracy"] > 0.85


@needs_horovod
@needs_mpirun
class TestOverHorovod:
    @pytest.mark.parametrize("name", HOROVOD_CHECKS)
    def test_on_each_rank(self, horovod_job, name):
        assert_passed(horovod_job[0], name)

    @pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "not_averaged"])
    def test_two_ranks_equal_one_process_at_the_doubled_batch(self, horovod_job, name):
        assert_equals_one_process(horovod_job[0], name)

    def test_without_the_average_the_ranks_drift_apart(self, horovod_job):
        first, second = states_on_ranks(horovod_job[0], "not_averaged")
        assert np.abs(first - second).max() > 1e-3

    def test_an_exception_on_one_rank_ends_the_job(self, horovod_job):
        _, job = horovod_job
        assert job.wait() == 1
        assert "rank 1: error: the script failed" in job.stderr
        assert "OSError: the disk is full" in job.stderr
        assert job.survivors() == []

    def test_saved_models_load_with_keras_alone(self, horovod_job):
        folder, _ = horovod_job
        job = run([sys.executable, "-c", LOAD_WITH_KERAS_ALONE, *(folder / f"{name}.keras" for name in SAVED)])
        assert job.wait() == 0, job.stderr
        for name, loaded in zip(SAVED, json.loads(job.stdout), strict=True):
            np.testing.assert_array_equal(loaded, states_on_ranks(folder, name)[0])

    @pytest.mark.parametrize("name", OLD_SCRIPTS)
    def test_old_scripts_learn_with_only_the_import_changed(self, horovod_job, name):
        assert_learned(horovod_job[0], name)


def test_ranks_on_one_host_need_neither_horovod_nor_mpi(tmp_path):
    job = run([*COMMAND, "launch", "--np=2", "--via=local", "--", SCRIPT, *CHECKS, "batch_norm", "accumulated"])
    assert job.wait() == 0, job.stderr
    for name in CHECKS:
        assert_passed(tmp_path, name)
    assert_equals_one_process(tmp_path, "batch_norm")
    assert_equals_one_process(tmp_path, "accumulated")


@pytest.mark.exhaustive
@needs_mpirun
def test_on_tensorflow_2_15(tmp_path):
    """That environment has no Horovod."""
    job = run([*mpirun(2), stack_python("hpu"), SCRIPT, *OLD_SCRIPTS, *CHECKS, *PROGRAMS])
    assert job.wait() == 0, job.stderr
    for name in CHECKS:
        assert_passed(tmp_path, name)
    for name in OLD_SCRIPTS:
        assert_learned(tmp_path, name)
    for name in PROGRAMS.keys() - {"not_averaged"}:
        np.testing.assert_array_equal(*states_on_ranks(tmp_path, name))
