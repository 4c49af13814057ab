"""Open MPI 4, Open MPI 5 and Intel MPI, each the real one from PyPI."""

import os
import signal
import sys
from pathlib import Path

import pytest
from clusters import MPI_PACKAGES, mpi_path
from hypothesis import given
from hypothesis import strategies as st
from launched import PATIENT, exposed, reporting, reports, watch
from support import COMMAND, ROOT, Job, cli, distance, needs_horovod, run

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.distributed import mpi
from tf_examples.distributed.launch import mpirun
from tf_examples.distributed.launch.forwarding import forwarded_variables
from tf_examples.distributed.world import World

TRAIN = ["train", "--model=cifar_cnn", "--recipe=tiny", "--model_dir=run"]
each_mpi = pytest.mark.parametrize("flavour", MPI_PACKAGES)
# The other tests of launchers use Open MPI 4.
other_mpis = pytest.mark.parametrize("flavour", ["openmpi5", "intel"])


@pytest.mark.slow
@each_mpi
def test_the_mpirun_on_path_is_recognised(flavour, monkeypatch):
    folder = mpi_path(flavour).partition(":")[0]
    monkeypatch.setattr(mpirun, "search_path", lambda: f"{folder}:/usr/bin:/bin")
    monkeypatch.setattr(mpi, "horovod_library", lambda: None)
    assert mpirun.choose_mpirun() == mpirun.Mpirun(Path(folder, "mpirun"), flavour)
    # The library is told from its file alone.
    library = Path(folder).with_name("lib") / mpi.LIBRARY_NAMES[flavour]
    listing = f"{library.name} => {library} (0x1)\n{run(['ldd', library]).stdout}"
    assert mpi.library_in(listing) == mpi.Library(flavour, library)


def test_an_mpi_that_is_not_installed_is_refused(monkeypatch):
    Path("mpirun").write_text("#!/bin/sh\necho 'HYDRA build details:'\n")
    Path("mpirun").chmod(0o755)
    monkeypatch.setattr(mpirun, "search_path", lambda: str(Path.cwd()))
    with pytest.raises(UsageError, match=r"--mpi=openmpi5 needs an mpirun of Open MPI 5 .* says: HYDRA"):
        dispatch(["launch", "--np=2", "--via=mpirun", "--mpi=openmpi5", "--", "list"])


@pytest.mark.slow
@pytest.mark.exhaustive
@other_mpis
def test_arguments_arrive_unchanged(flavour):
    reports(cli("launch", "--via=mpirun", f"--mpi={flavour}", *reporting(), env={"PATH": mpi_path(flavour)}))


@pytest.mark.slow
@other_mpis
def test_mpirun_listens_only_on_loopback_and_waits_for_the_save_when_it_is_stopped(flavour):
    Path("patient.py").write_text(PATIENT)
    command = [*COMMAND, "launch", "--np=1", "--via=mpirun", f"--mpi={flavour}", "--", "patient.py"]
    with Job(command, {"PATH": mpi_path(flavour)}) as job:
        sockets = watch(job, "ready")
        assert sockets and exposed(sockets) == []
        job.process.send_signal(signal.SIGTERM)
        assert job.wait() == 143 and Path("saved").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
@each_mpi
@pytest.mark.parametrize("start", ["launch", "mpirun.sh"])
def test_two_ranks_train_one_model(start, flavour):
    launch = [*COMMAND, "launch", "--np=2", "--via=mpirun", f"--mpi={flavour}", "--"]
    command = launch if start == "launch" else [ROOT / "launch/mpirun.sh", "2"]
    assert run([*command, *TRAIN], {"PATH": mpi_path(flavour)}).result["world_size"] == 2
    tf_examples.train("cifar_cnn", recipe="tiny", data="digits", model_dir="alone")
    assert distance("run", "alone") < 1e-5


@pytest.mark.slow
@pytest.mark.exhaustive
@needs_horovod
@pytest.mark.parametrize("flavour", ["openmpi5", "intel"])
def test_a_horovod_of_another_mpi_is_refused(flavour):
    if mpi.horovod_library().flavour != mpi.OPEN_MPI_4:
        pytest.skip("this Horovod was not built for Open MPI 4")
    # PyPI's Open MPI 5 puts its own library first, under which this Horovod works. A system's does not do that.
    command = ["env", "-u", "LD_LIBRARY_PATH", *COMMAND, *TRAIN, "--strategy=horovod"]
    job = cli("launch", "--np=2", "--via=mpirun", f"--mpi={flavour}", "--", *command, env={"PATH": mpi_path(flavour)})
    assert job.wait() == 2 and f"but {mpi.TITLES[flavour]} started the ranks" in job.stderr
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_horovod_script_does_without_a_horovod_of_another_mpi():
    script = "import tf_examples.horovod as hvd; hvd.init(); assert hvd.allreduce([21.0], op=hvd.Sum)[0] == 42"
    launch = ["launch", "--np=2", "--via=mpirun", "--mpi=intel", "--", sys.executable, "-c", script]
    job = cli(*launch, env={"PATH": mpi_path("intel")})
    assert job.wait() == 0, job.stderr


@pytest.mark.parametrize(
    ("built_for", "launcher", "variables", "words"),
    [
        ("openmpi4", "openmpi", [], None),
        ("openmpi5", "openmpi", ["PRTE_LAUNCHED"], None),
        ("openmpi5", "openmpi", [], "but Open MPI 4 started"),
        ("openmpi4", "intelmpi", [], "but Intel MPI started"),
        ("intel", "openmpi", ["PRTE_LAUNCHED"], "but Open MPI 5 started"),
        ("intel", "slurm", ["PMI_RANK"], None),
        ("intel", "slurm", ["PMIX_RANK"], "srun --mpi=pmi2"),
        ("openmpi5", "slurm", ["PMIX_RANK"], None),
        ("openmpi4", "slurm", [], "srun --mpi=pmix"),
        ("intel", "none", [], None),
    ],
)
def test_horovod_is_compared_with_the_launcher(built_for, launcher, variables, words, monkeypatch):
    monkeypatch.setattr(mpi, "horovod_library", lambda: mpi.Library(built_for, Path("libmpi")))
    problem = mpi.horovod_problem(World(launcher, 0, 2, 0, 2), dict.fromkeys(variables, "1"))
    assert problem is None if words is None else words in problem


@pytest.mark.parametrize("flavour", MPI_PACKAGES)
def test_other_hosts_get_what_the_stacks_need_and_no_credential_unasked(flavour, monkeypatch, capsys):
    needed = ["GC_KERNEL_PATH", "HABANA_LOGS", "HF_HOME", "XLA_FLAGS", "FI_PROVIDER_PATH", "TOKENIZERS_PARALLELISM"]
    secret = {"HF_TOKEN": "hunter2", "WANDB_API_KEY": "hunter2", "HTTP_PROXY": "http://me:hunter2@localhost"}
    for name, value in {**dict.fromkeys(needed, "1"), **secret, "AWS_KEY": "hunter2"}.items():
        monkeypatch.setitem(os.environ, name, value)
    flags = ["--dry_run", "--np=2", "--hosts=a,b", f"--mpi={flavour}", "--env=WANDB_API_KEY"]
    assert dispatch(["launch", *flags, "--", "list"]) == 0
    line, notes = capsys.readouterr()
    assert [name for name in [*needed, *secret, "AWS_KEY"] if name in line] == [*needed, "WANDB_API_KEY"]
    assert "--env=HF_TOKEN" in notes and "hunter2" not in line + notes


NAMES = [f"{owner}_{name}" for owner in ("TF", "HF", "MY") for name in ("CONFIG", "HOME", "TOKEN", "API_KEY")]


@given(st.sets(st.sampled_from(NAMES)), st.sets(st.sampled_from(NAMES)))
def test_what_is_asked_for_is_forwarded_and_a_credential_only_then(others, asked_for):
    env = dict.fromkeys(others | asked_for, "1")
    forwarded, kept_here = forwarded_variables(asked_for, env)
    assert asked_for - {"TF_CONFIG"} <= set(forwarded) and "TF_CONFIG" not in forwarded
    assert {name for name in forwarded if name.endswith(("TOKEN", "KEY")) or name.startswith("MY")} <= asked_for
    assert not set(kept_here) & set(forwarded)


def test_credentials_in_lower_case_or_in_a_bare_proxy_stay_here():
    # Terraform's variables share TensorFlow's prefix.
    secret = {"TF_VAR_db_password": "x", "TF_VAR_access_key": "x", "https_proxy": "me:hunter2@localhost:3128"}
    plain = {"http_proxy": "localhost:3128", "WANDB_USER_EMAIL": "me@example.com"}
    assert forwarded_variables([], secret | plain) == (sorted(plain), sorted(secret))
