"""Jobs on a real Slurm of one node, with four make-believe cards, on a network of its own."""

import json
import re
import sys
from pathlib import Path

import psutil
import pytest
from clusters import Machine, mpi_path
from support import COMMAND, cli, distance, logged, needs_horovod

from tf_examples.distributed.mpi import LIBRARY_NAMES

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node
AuthInfo=cred_expire=5
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
TmpFS=/run
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
KillWait=120
MailProg=/bin/true
GresTypes=gpu
NodeName=node CPUs=4 Gres=gpu:4
PartitionName=all Nodes=node Default=YES State=UP
"""
ETC = {
    "hosts": "127.0.0.1 localhost node\n",
    "slurm/slurm.conf": CONFIGURATION,
    "slurm/gres.conf": "Name=gpu File=/run/card[0-3]\n",
}
PREPARE = """
mkdir /run/munge /run/state /run/spool
for card in 0 1 2 3; do mknod /run/card$card c 1 3; done
mungekey --keyfile=/run/munge/key
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
# Slurm resolves no name on a host that has only the usual loopback address.
ip address add 127.0.0.2/8 dev lo
"""
TRAIN = ["train", "--model=subjects:troubled", "--recipe=tiny", "--dataset=synthetic", "--set=data.image_size=8"]
REPORT = """
import json, os
from tf_examples.distributed.devices import cards
from tf_examples.distributed.world import discover
world = discover()
facts = {**os.environ, "numbering": cards._numbering()}
json.dump(facts, open(f"rank{world.rank}-of-{os.environ['SLURM_JOB_ID']}.json", "w"))
"""
PATIENT = """
import os, pathlib, signal, sys, time
def save(*_):
    time.sleep(2)
    pathlib.Path("saved").touch()
    sys.exit(143)
signal.signal(signal.SIGUSR1, save), signal.signal(signal.SIGTERM, save)
pathlib.Path("ready").touch()
time.sleep(600)
"""


class Slurm:
    def __init__(self, machine):
        self.machine = machine
        machine.run(["bash", "-ec", PREPARE])
        self._controller = machine.start(["slurmctld", "-D"])
        machine.start(["slurmd", "-D"])
        self.wait_until(lambda: "Running as primary controller" in self._controller.stderr)
        self.wait_until(lambda: "idle" in machine.run(["bash", "-c", "sinfo --noheader --format=%T || true"]))

    def wait_until(self, condition):
        try:
            self._controller.wait_until(condition)
        except AssertionError:
            print(*(log.read_text() for log in Path().glob("slurm-*.out")))
            raise

    def submit(self, *arguments, env=None):
        """Returns the job's number."""
        answer = self.machine.run([*COMMAND, "launch", "--via=slurm", *arguments], env)
        return re.fullmatch(r"Submitted batch job (\d+)\n", answer)[1]

    def facts(self, job):
        return dict(re.findall(r"(\S+?)=(\S*)", self.machine.run(["scontrol", "show", "job", job])))

    def update(self, job, *settings):
        self.machine.run(["scontrol", "update", f"JobId={job}", *settings])

    def outcome(self, job):
        """Waits for the job's end. Returns its state with its exit status, and its log."""
        self.wait_until(lambda: self.facts(job)["JobState"] not in ("PENDING", "RUNNING", "COMPLETING"))
        facts = self.facts(job)
        return f"{facts['JobState']} {facts['ExitCode']}", Path(f"slurm-{job}.out").read_text()

    def log_of_success(self, job):
        state, log = self.outcome(job)
        assert state == "COMPLETED 0:0", log
        return log


@pytest.fixture
def slurm():
    with Machine("node", "slurm", ETC) as machine:
        yield Slurm(machine)
        daemons = psutil.Process(machine.pid).children(recursive=True)
        assert "munged" in [daemon.name() for daemon in daemons]
    assert psutil.wait_procs(daemons, timeout=60)[1] == []


def reports(job):
    return [json.loads(path.read_text()) for path in sorted(Path().glob(f"rank*-of-{job}.json"))]


def test_a_job_saves_before_its_time_limit_is_requeued_and_ends_as_an_unbroken_run(slurm):
    train = [*TRAIN, "--steps=150", "--strategy=multi_worker"]
    # Until it is requeued the job crawls, so that it cannot finish first.
    crawl = '--setup=((SLURM_RESTART_COUNT)) || export TROUBLE="0:train:3+:sleep1"'
    job = slurm.submit("--np=2", "--max_requeues=1", "--grace_seconds=1800", "--sbatch=time=60", crawl, "--", *train)
    slurm.wait_until(Path("asleep").exists)
    # With the limit brought near, Slurm sends its warning. The second start waits until the limit is as it was.
    slurm.update(job, "TimeLimit=20")
    slurm.machine.run(["scontrol", "update", "PartitionName=all", "State=DOWN"])
    slurm.wait_until(lambda: slurm.facts(job)["JobState"] not in ("RUNNING", "COMPLETING"))
    assert slurm.facts(job)["JobState"] == "PENDING", Path(f"slurm-{job}.out").read_text()
    (folder,) = Path("runs").iterdir()
    (checkpoint,) = folder.glob("checkpoints/*.safetensors")
    assert 2 < int(re.search(r"\d+", checkpoint.name)[0]) < 150
    slurm.update(job, "TimeLimit=60", "StartTime=now")
    slurm.machine.run(["scontrol", "update", "PartitionName=all", "State=UP"])

    log = slurm.log_of_success(job)
    assert slurm.facts(job)["Restarts"] == "1" and "SIGUSR1 arrived" in log and "resum" in log
    assert list(Path("runs").iterdir()) == [folder]
    assert cli("launch", "--np=2", "--", *train, "--model_dir=unbroken").result["world_size"] == 2
    assert distance(folder, "unbroken") == 0
    assert logged(folder)[-1]["loss"] == logged("unbroken")[-1]["loss"]


def test_a_cancelled_job_has_time_to_save_and_is_not_requeued(slurm):
    Path("patient.py").write_text(PATIENT)
    job = slurm.submit("--np=1", "--max_requeues=3", "--max_restarts=3", "--", "patient.py")
    slurm.wait_until(Path("ready").exists)
    slurm.machine.run(["scancel", job])
    state, log = slurm.outcome(job)
    assert state.startswith("CANCELLED") and slurm.facts(job)["Restarts"] == "0"
    assert Path("saved").exists(), log


def test_a_crash_is_restarted_though_srun_reports_how_the_other_ranks_ended(slurm):
    first_time = 'if [ "$SLURM_PROCID" = 0 ]; then sleep 2; exit 1; else exec sleep 600; fi'
    script = f'if [ "$SLURM_STEP_ID" = 0 ]; then {first_time}; fi'
    assert slurm.outcome(slurm.submit("--np=2", "--", "sh", "-c", script))[0] == "FAILED 1:0"
    slurm.log_of_success(slurm.submit("--np=2", "--max_restarts=1", "--", "sh", "-c", script))


def test_jobs_get_their_cards_their_set_up_and_whole_nodes(slurm):
    Path("report.py").write_text(REPORT)
    setup = ["--setup=module() { export LOADED=$2; }", "--setup=module load cuda/12"]
    first = slurm.submit("--np=2", *setup, "--", "report.py", "--device=gpu")
    second = slurm.submit("--np=1", "--exclusive", "--", "report.py", "--device=hpu")
    plain = slurm.submit("--np=1", "--", "report.py")
    for job in (first, second, plain):
        slurm.log_of_success(job)
    assert [(facts["CUDA_VISIBLE_DEVICES"], facts["LOADED"]) for facts in reports(first)] == [("0,1", "cuda/12")] * 2
    assert (slurm.facts(second)["NumCPUs"], slurm.facts(plain)["NumCPUs"]) == ("4", "1")
    # The ranks of a job share their locks on cards. Jobs that Slurm gave cards do not share them with each other.
    numberings = [facts["numbering"] for job in (first, second, plain) for facts in reports(job)]
    assert numberings[0] == numberings[1] and len(set(numberings)) == 3

    state, log = slurm.outcome(slurm.submit("--np=1", "--setup=true", "--setup=module load none", "--", "report.py"))
    assert state == "FAILED 2:0" and "set-up line 2 failed" in log


@pytest.mark.parametrize("flavour", ["openmpi4", "openmpi5", "intel"])
def test_each_mpi_joins_its_ranks_through_the_plug_in_that_it_is_given(flavour, slurm):
    library = Path(mpi_path(flavour).partition(":")[0]).with_name("lib") / LIBRARY_NAMES[flavour]
    script = "from mpi4py import MPI; print(MPI.get_vendor()[0], 'sum', MPI.COMM_WORLD.allreduce(21))"
    env = [f"--env=MPI4PY_LIBMPI={library}", "--env=I_MPI_FABRICS=shm", "--env=OMPI_MCA_btl=self,vader"]
    env.append(f"--env=OPAL_PREFIX={library.parents[1]}")
    job = slurm.submit("--np=2", f"--mpi={flavour}", *env, "--", sys.executable, "-c", script)
    assert slurm.log_of_success(job).count(f"{'Intel' if flavour == 'intel' else 'Open'} MPI sum 42") == 2


@needs_horovod
def test_horovod_trains_under_srun_and_is_refused_under_another_mpis_plug_in(slurm):
    train = [*TRAIN, "--strategy=horovod", "--model_dir=run"]
    state, log = slurm.outcome(slurm.submit("--np=2", "--mpi=intel", "--", *train))
    assert state.startswith("FAILED") and "needs `srun --mpi=pmix`" in log, log
    slurm.log_of_success(slurm.submit("--np=2", "--", *train))
    result = json.loads(Path("run/result.json").read_text())
    assert (result["strategy"], result["world_size"]) == ("horovod", 2)
