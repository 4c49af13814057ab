"""What each launcher starts. Slurm scripts and pods' commands are really run, by bash."""

import os
import signal
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate
from launched import PATIENT, expanded, reporting, reports, shellcheck
from support import COMMAND, ROOT, Job, cli, needs_mpirun, run

from tf_examples import UsageError
from tf_examples.cli.main import dispatch

SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
export SLURM_STEP_NODELIST='n[01]' SLURM_STEP_TASKS_PER_NODE=$TASKS
for ((rank = 1; rank < TASKS; rank++)); do SLURM_PROCID=$rank "$@"; done
SLURM_PROCID=0 exec "$@"
"""
POD = [
    *("--via=kubernetes", "--image=example.com/suite:1", "--device_resource=habana.ai/gaudi", "--cpu=8"),
    *("--memory=64Gi", "--hugepages=4Gi", "--node_selector=pool=1", "--service_account=train", "--pull_secret=pull"),
    *("--volume=data:/data:ro", "--volume=/scratch:/runs", "--workdir=/runs", "--env=RATE=1e-3"),
]

# What each asks for, without naming it.
SAMPLE_JOBS = {
    "gaudi-two-hosts.sh": "-H a:8,b:8",
    "gpu-slurm.sh": "#SBATCH --gres=gpu:4",
    "mlpf-gaudi-sweep.sh": "habana.ai/gaudi: '8'",
    "xpu-kubernetes.sh": "gpu.intel.com/i915: '4'",
}


@pytest.fixture
def printed(capsys):
    def dry_run(*arguments):
        assert dispatch(["launch", "--dry_run", *arguments]) == 0
        return capsys.readouterr().out

    return dry_run


def batch_job(script, tasks):
    Path("srun").write_text(SRUN), Path("srun").chmod(0o755), Path("job.sh").write_text(script)
    return Job(["bash", "job.sh"], {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "TASKS": tasks})


def pod_job(manifest):
    (container,) = yaml.safe_load(manifest)["spec"]["template"]["spec"]["containers"]
    env = {entry["name"]: expanded(entry["value"]) for entry in container["env"] if "value" in entry}
    return Job(map(expanded, container["command"] + container["args"]), {**env, "PASSWORD": "hunter2"})


@pytest.mark.parametrize("via", ["local", pytest.param("mpirun", marks=needs_mpirun)])
def test_arguments_arrive_unchanged_and_ranks_get_cores_of_their_own(via):
    first, second = reports(cli("launch", f"--via={via}", *reporting()))
    if len(os.sched_getaffinity(0)) > 1 and first[2] != second[2]:
        assert not set(first[2]) & set(second[2]) and int(first[3]) <= len(first[2])
    else:
        assert first[3] == second[3] == "1"


def test_a_printed_command_does_the_same(printed):
    reports(run(["bash", "-c", printed(*reporting())]))


def test_a_slurm_script_passes_arguments_unchanged(printed):
    script = printed("--via=slurm", "--sbatch=partition=gpu", "--cores=1", *reporting())
    assert {"#SBATCH --ntasks=2", "#SBATCH --signal=B:USR1@120", "#SBATCH --partition=gpu"} < set(script.splitlines())
    shellcheck(script)
    with batch_job(script, "2") as job:
        reports(job)


@needs_mpirun
def test_a_pod_passes_arguments_unchanged_and_records_only_its_hardware(printed):
    with pod_job(printed(*POD, *reporting())) as job:
        reports(job)
    assert " CPUs" in job.stderr and "hunter2" not in job.stderr + job.stdout


@pytest.mark.slow
@needs_mpirun
@pytest.mark.parametrize("via", ["slurm", "kubernetes"])
def test_scheduled_jobs_forward_sigterm_and_wait_for_the_save(via, printed):
    Path("patient.py").write_text(PATIENT)
    text = printed(*(POD if via == "kubernetes" else ["--via=slurm"]), "--np=1", "--max_restarts=2", "--", "patient.py")
    with pod_job(text) if via == "kubernetes" else batch_job(text, "1") as job:
        job.wait_until(Path("ready").exists)
        job.process.send_signal(signal.SIGTERM)
        assert job.wait(50) == 143 and Path("saved").exists()


def test_a_sweep_makes_one_valid_job_for_each_size(printed):
    jobs = list(
        yaml.safe_load_all(printed(*POD, "--np=1,2,4,8", "--", "train", "--model=resnet", "--model_dir=/runs/a"))
    )
    for ranks, job in zip((1, 2, 4, 8), jobs, strict=True):
        validate(job, "1.30", strict=True)
        (container,) = job["spec"]["template"]["spec"]["containers"]
        assert job["metadata"]["name"] == f"tf-examples-resnet-np{ranks}"
        assert container["resources"]["limits"]["habana.ai/gaudi"] == str(ranks)
        assert f"--via=mpirun --np={ranks} " in container["command"][2]
        assert container["args"][-1] == f"--model_dir=/runs/a-np{ranks}"
    shellcheck(expanded(container["command"][2]))


def pod_specs(manifest):
    spec = manifest["spec"]
    roles = spec["mpiReplicaSpecs"].values() if manifest["kind"] == "MPIJob" else [spec]
    return [role["template"]["spec"] for role in roles]


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_variable_passed_by_name_comes_from_a_secret(nodes, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    flags = [*POD, "--np=2", f"--nodes={nodes}", "--namespace=lab", "--env=HF_TOKEN", "--env=ONLY_IN_THE_CLUSTER"]
    assert dispatch(["launch", "--dry_run", *flags, "--", "train", "--model=resnet"]) == 0
    manifest, note = capsys.readouterr()
    assert "hunter2" not in manifest + note
    assert "kubectl create secret generic tf-examples --namespace=lab --from-file=HF_TOKEN=" in note
    for spec in pod_specs(yaml.safe_load(manifest)):
        validate({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}, "1.30", strict=True)
        reference = {"secretKeyRef": {"name": "tf-examples", "key": "HF_TOKEN"}}
        assert {"name": "HF_TOKEN", "valueFrom": reference} in spec["containers"][0]["env"]
    assert nodes == 1 or "--env=HF_TOKEN" in manifest


@pytest.fixture
def submit(monkeypatch):
    """Submits to a stand-in for kubectl, which keeps what it is given in `submitted.yaml`."""
    Path("kubectl").write_text("#!/bin/sh\ncat >submitted.yaml\n")
    Path("kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    return lambda line: dispatch(["launch", "--via=kubernetes", "--image=suite", "--nocheck", "--np=2", *line.split()])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-- train", "runs is relative"),
        ("--nodes=2 -- script.py", "runs is relative"),
        ("--volume=a:/runs -- train --model_dir=runs/a", "runs/a is relative"),
        ("--volume=a:/runs --workdir=/work -- train", "/work/runs is on no volume"),
        ("--volume=a:/runs --workdir=/runs -- train --model_dir /runs2/a", "/runs2/a is on no volume"),
        ("--volume=a:/runs --workdir=/runs -- train --model_dir=../a", " /a is on no volume"),
        ("--volume=a:/runs -- train --model_dir=/runs/../a", " /a is on no volume"),
        ("--volume=a:/runs -- train --model_dir=/runs/a -model_dir=/b", "/b is on no volume"),
        ("--volume=a:/runs --np=1,2 -- train --model_dir=/runs", "/runs-np1 is on no volume"),
        ("--volume=a:/runs:ro --workdir=/runs -- train", "read-only volume /runs"),
        ("--volume=a:/runs/b:ro --volume=b:/runs -- train --model_dir=/runs/b/c", "read-only volume /runs/b"),
        ("--volume=a:/runs --workdir=/runs -- train --model_dir=~/a", "home folder"),
        ("--volume=a:/runs --workdir=/runs -- train --flagfile=flags.txt", "--flagfile"),
        ("--volume=a:/runs --workdir=/runs -- resnet -md /tmp/resnet", "/tmp/resnet is on no volume"),
        ("--volume=a:/runs --workdir=/runs -- python3 -m tf_examples resnet -md /a", " /a is on no volume"),
        ("--volume=a:/work/runs --workdir=/work -- mlpf train", "/work/experiments is on no volume"),
        ("--volume=a:/runs -- export --model_dir=/runs/a --output=/out", "/out is on no volume"),
        ("--dry_run -- train --model_dir=run", "run is relative"),
        ("--dry_run --volume=a:/data:ro -- train", "runs is relative"),
    ],
)
def test_a_job_that_would_lose_its_run_is_refused(line, words, submit):
    with pytest.raises(UsageError, match=f"{words}.*--throwaway"):
        submit(line)
    assert not Path("submitted.yaml").exists()


@pytest.mark.parametrize(
    "line",
    [
        "--volume=a:/runs/ --workdir=/runs -- train",
        "--volume=a:/work/runs --workdir=/work -- script.py",
        "--volume=a:/data:ro --volume=/scratch:/data/out -- train --model_dir=//data/x/../out/a",
        "--volume=a:/runs --np=1,2 -- resnet -md /runs/a",
        "--volume=a:/runs -- train --flagfile=flags.txt --model_dir=/runs/a",
        "--volume=a:/runs:ro -- evaluate --model_dir=/runs/a",
        "-- benchmark --model=resnet",
        "--throwaway -- train",
    ],
)
def test_a_job_that_keeps_its_run_or_has_none_to_keep_is_submitted(line, submit):
    assert submit(line) == 0
    manifests = list(yaml.safe_load_all(Path("submitted.yaml").read_text()))
    assert manifests and not any("suspend" in manifest["spec"] for manifest in manifests)


def test_a_preview_without_storage_starts_no_pod_when_it_is_piped_to_kubectl(submit, capsys):
    assert submit("--dry_run --np=1,2 -- train") == 0
    manifests, warning = capsys.readouterr()
    assert "suspended" in warning
    for job in yaml.safe_load_all(manifests):
        validate(job, "1.30", strict=True)
        assert job["spec"]["suspend"] is True
    assert submit("--dry_run --nodes=2 -- train") == 0
    assert yaml.safe_load(capsys.readouterr().out)["spec"]["runPolicy"]["suspend"] is True


def test_mpirun_over_hosts_forwards_variables_by_name_only(printed, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    flags = ["--np=4", "--hosts=a,b", "--ssh_port=3022", "--interface=eth1", "--env=TOKEN"]
    line = printed(*flags, "--mpi=openmpi4", "--", "list")
    for words in ("-H a:2,b:2", "--bind-to none", "'-p 3022'", "btl_tcp_if_include eth1", "-x TOKEN"):
        assert words in line
    assert "hunter2" not in line
    assert "-hosts a,b -ppn 2 -bootstrap-exec-args '-p 3022' -iface eth1" in printed(
        *flags, "--mpi=intel", "--", "list"
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--np=0"], "--np should be"),
        (["--np=2", "--via=slurn"], "did you mean slurm"),
        (["--np=2", "--image=a"], "--image is for --via=slurm or kubernetes"),
        (["--np=2", "--via=kubernetes"], "needs --image"),
        (["--np=2", *POD, "--memory=lots"], "--memory=lots"),
        (["--np=3", "--via=slurm", "--nodes=2"], "does not divide"),
        (["--np=2", "--via=slurm", "--sbatch=comment=a\nb"], "no spaces or quotes"),
        (["--np=5", "--hosts=a:2,b:2"], "only 4 slots"),
        (["--np=2", "--env=NOT_SET_ANYWHERE"], "not set here"),
    ],
)
def test_bad_flags(flags, words, printed):
    with pytest.raises(UsageError, match=words):
        printed(*flags, "--", "train")


@needs_mpirun
def test_a_launcher_that_starts_too_few_ranks_fails_at_once():
    job = run([sys.executable, "-m", "tf_examples.distributed.launch.rank", "4", "auto", *COMMAND, "list"])
    assert job.wait() == 2 and "should have 4 ranks, and its launcher started 1" in job.stderr


def test_the_shipped_scripts_pass_shellcheck():
    job = run(["shellcheck", ROOT / ".ci/run", *(ROOT / "launch").rglob("*.sh")])
    assert job.wait() == 0, job.stdout


@pytest.mark.parametrize("script", sorted((ROOT / "launch/jobs").glob("*.sh")), ids=lambda path: path.name)
def test_the_sample_jobs_render(script):
    job = run([script, "--dry_run"], {"IMAGE": "example.com/suite:1", "HOSTS": "a:8,b:8"})
    assert job.wait() == 0, job.stderr
    assert SAMPLE_JOBS[script.name] in job.stdout
