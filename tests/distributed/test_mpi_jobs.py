"""MPIJobs: their schema, their pods' commands on make-believe pods with a real sshd, and evictions."""

import contextlib
import json
import os
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from clusters import MPI_PACKAGES, Machine, mpi_path
from kubernetes_validate import validate
from launched import expanded, shellcheck
from support import ROOT, run

from tf_examples.cli.main import dispatch
from tf_examples.distributed.launch import evictions

FLAGS = ["--via=kubernetes", "--image=suite", "--nodes=2", "--name=job", "--volume=runs:/runs", "--workdir=/runs"]


def fields(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def whole(minimum=0):
    return {"type": "integer", "minimum": minimum, "maximum": 2**31 - 1}


def replicas(count):
    # The templates are pods, which Kubernetes's own schema checks.
    return fields(["replicas", "template"], replicas=count, restartPolicy={"enum": ["Never", "OnFailure"]}, template={})


# No package holds the schema of kubeflow.org/v2beta1, so it is stated here: every field of the operator's types, with
# the limits that its controller enforces.
TEXT, SWITCH = {"type": "string", "minLength": 1}, {"type": "boolean"}
MPI_JOB = fields(
    ["apiVersion", "kind", "metadata", "spec"],
    apiVersion={"const": "kubeflow.org/v2beta1"},
    kind={"const": "MPIJob"},
    metadata={},
    spec=fields(
        ["mpiReplicaSpecs"],
        slotsPerWorker=whole(),
        runLauncherAsWorker=SWITCH,
        sshAuthMountPath=TEXT,
        launcherCreationPolicy={"enum": ["AtStartup", "WaitForWorkersReady"]},
        mpiImplementation={"enum": ["OpenMPI", "Intel", "MPICH"]},
        mpiReplicaSpecs=fields(["Launcher"], Launcher=replicas({"const": 1}), Worker=replicas(whole(1))),
        runPolicy=fields(
            cleanPodPolicy={"enum": ["None", "Running", "All"]},
            ttlSecondsAfterFinished=whole(),
            activeDeadlineSeconds=whole(),
            backoffLimit=whole(),
            suspend=SWITCH,
            managedBy=TEXT,
            schedulingPolicy=fields(
                minAvailable=whole(),
                queue=TEXT,
                minResources={"type": "object"},
                priorityClass=TEXT,
                scheduleTimeoutSeconds=whole(),
            ),
        ),
    ),
)


def check_mpi_job(manifest):
    jsonschema.validate(manifest, MPI_JOB)
    roles = manifest["spec"]["mpiReplicaSpecs"]
    assert len(f"{manifest['metadata']['name']}-worker-{roles['Worker']['replicas'] - 1}") <= 63
    for role in roles.values():
        validate(
            {"apiVersion": "v1", "kind": "Pod", "metadata": manifest["metadata"], **role["template"]}, "1.30", True
        )


def container_of(manifest, role):
    return manifest["spec"]["mpiReplicaSpecs"][role]["template"]["spec"]["containers"][0]


@pytest.fixture
def rendered(capsys):
    def render(*arguments):
        assert dispatch(["launch", "--dry_run", *FLAGS, *arguments]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return render


@pytest.mark.parametrize(
    ("flags", "device", "implementation", "resource"),
    [
        (["--max_restarts=2", f"--name={'a' * 40}"], "hpu", "OpenMPI", "habana.ai/gaudi"),
        (["--exclusive", "--setup=source /etc/profile"], "xpu", "Intel", "gpu.intel.com/i915"),
        (["--mpi=intel", "--namespace=lab", "--env=HF_TOKEN"], "gpu", "Intel", "nvidia.com/gpu"),
    ],
)
def test_an_mpi_job_is_valid_and_names_its_mpi_and_its_cards(flags, device, implementation, resource, rendered):
    manifest = rendered("--np=16", *flags, "--", "train", "--model=resnet", f"--device={device}")
    check_mpi_job(manifest)
    spec = manifest["spec"]
    assert spec["mpiImplementation"] == implementation
    assert spec["mpiReplicaSpecs"]["Worker"]["replicas"] * spec["slotsPerWorker"] == 16
    launcher, worker = container_of(manifest, "Launcher"), container_of(manifest, "Worker")
    assert worker["resources"]["limits"] == {resource: "8"} and "resources" not in launcher
    assert ("affinity" in spec["mpiReplicaSpecs"]["Worker"]["template"]["spec"]) == ("--exclusive" in flags)
    if device == "xpu":
        for script in (
            launcher["command"][2],
            worker["command"][2],
            worker["lifecycle"]["preStop"]["exec"]["command"][2],
        ):
            shellcheck("# shellcheck disable=SC1091\n" + expanded(script))


def test_the_schema_notices_a_field_of_the_operators_first_version(rendered):
    manifest = rendered("--np=2", "--", "train", "--model=resnet")
    manifest["spec"]["cleanPodPolicy"] = "Running"
    with pytest.raises(jsonschema.ValidationError, match="cleanPodPolicy"):
        check_mpi_job(manifest)


# Answers `get` with the next line of `outcomes`, as the operator writes its conditions, and records what else it does.
KUBECTL = """
import json, pathlib, sys
if sys.argv[1] == "get":
    outcome, *later = pathlib.Path("outcomes").read_text().split()
    pathlib.Path("outcomes").write_text(" ".join(later))
    if outcome == "Unreachable":
        sys.exit(1)
    kind, _, reason = outcome.partition(":")
    conditions = [{"type": "Created", "status": "True"}, {"type": kind, "status": "True", "reason": reason}]
    print("" if outcome == "Deleted" else json.dumps({"status": {"conditions": conditions}}))
else:
    with open("calls", "a") as calls:
        print(json.dumps([sys.argv[1:], sys.stdin.read()]), file=calls)
"""


@pytest.mark.parametrize(
    ("outcomes", "status", "restarts_left"),
    [
        ("Running Unreachable Failed:MPIJobEvicted Running Succeeded", 0, [2, 1]),
        ("Failed:MPIJobEvicted Failed:MPIJobEvicted Failed:MPIJobEvicted", 1, [2, 1, 0]),
        ("Failed:BackoffLimitExceeded", 1, [2]),
        ("Deleted", 1, [2]),
    ],
)
def test_an_evicted_worker_uses_one_restart(outcomes, status, restarts_left, monkeypatch):
    Path("kubectl").write_text(f"#!{sys.executable} -IS{KUBECTL}")
    Path("kubectl").chmod(0o755)
    Path("outcomes").write_text(outcomes)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setattr(evictions, "POLL_SECONDS", 0)
    flags = [*FLAGS, "--np=2", "--max_restarts=2", "--namespace=lab"]
    assert dispatch(["launch", *flags, "--", "train", "--model=resnet"]) == status
    calls = [json.loads(line) for line in Path("calls").read_text().splitlines()]
    created = [yaml.safe_load(text) for _, text in calls[::2]]
    assert [manifest["spec"].pop("runPolicy")["backoffLimit"] for manifest in created] == restarts_left
    # All else is the same, and so is the run folder.
    assert all(manifest == created[0] for manifest in created) and not Path("outcomes").read_text()
    assert created[0]["spec"]["mpiReplicaSpecs"]["Worker"]["restartPolicy"] == "OnFailure"
    for words, _ in calls[1::2]:
        assert words == ["delete", "mpijobs.kubeflow.org/job", "--namespace=lab", "--cascade=foreground"]


PODS = {"job-launcher": "10.77.0.1", "job-worker-0": "10.77.0.2", "job-worker-1": "10.77.0.3"}
DOMAIN = "job.lab.svc"


@contextlib.contextmanager
def pods(hostfile_line):
    """A launcher and two workers that share a switch, with the keys and the hostfile that the operator gives them."""
    home = Path("home").absolute()
    (home / ".ssh").mkdir(parents=True)
    etc = {
        "hosts": "127.0.0.1 localhost\n" + "".join(f"{ip} {pod}.{DOMAIN} {pod}\n" for pod, ip in PODS.items()),
        "passwd": f"root:x:0:0::{home}:/bin/bash\nsshd:x:999:65534::/run/sshd:/usr/sbin/nologin\n",
        "shadow": "root:*:1::::::\n",
        "ssh/sshd_config": f"HostKey {home}/.ssh/id_ed25519\n",
        "mpi/hostfile": "".join(hostfile_line.format(f"{pod}.{DOMAIN}") for pod in PODS if "worker" in pod),
    }
    with contextlib.ExitStack() as stack:
        launcher, *workers = [stack.enter_context(Machine(pod, "ssh", etc)) for pod in PODS]
        launcher.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / ".ssh/id_ed25519"])
        (home / ".ssh/id_ed25519.pub").rename(home / ".ssh/authorized_keys")
        launcher.run(["ip", "link", "add", "eth0", "type", "bridge"])
        for number, worker in enumerate(workers):
            cable = f"link add port{number} netns {launcher.pid} type veth peer name eth0 netns {worker.pid}"
            assert run(["unshare", "--net", "ip", *cable.split()]).wait() == 0
            launcher.run(["ip", "link", "set", f"port{number}", "master", "eth0", "up"])
        for pod in (launcher, *workers):
            pod.run(["sh", "-ec", f"ip address add {PODS[pod.name]}/24 dev eth0; ip link set eth0 up; mkdir /run/sshd"])
        yield launcher, workers


def start(pod, container, env):
    values = {entry["name"]: expanded(entry["value"]) for entry in container["env"]}
    return pod.start(map(expanded, container["command"] + container.get("args", [])), {**values, **env})


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("flavour", MPI_PACKAGES)
def test_the_pods_train_one_model_stop_when_a_worker_is_drained_and_resume(flavour, rendered):
    train = ["train", "--model=subjects:troubled", "--recipe=tiny", "--dataset=synthetic", "--set=data.image_size=8"]
    # Each rank notes two variables: one of the image, and one that the cluster gives to its own pod.
    note = 'echo "$GC_KERNEL_PATH $HABANA_VISIBLE_MODULES" >"$HOSTNAME"; exec "$@"'
    command = ["bash", "-c", note, "note", "tf-examples", *train, "--steps=30", "--model_dir=run"]
    manifest = rendered("--np=2", f"--mpi={flavour}", "--", *command)
    image = {"PATH": mpi_path(flavour), "GC_KERNEL_PATH": "/kernels", "PYTHONPATH": f"{ROOT}:{ROOT}/tests"}
    if flavour == "intel":
        line, from_operator = "{}:1\n", {"I_MPI_HYDRA_HOST_FILE": "/etc/mpi/hostfile", "I_MPI_PERHOST": "1"}
    else:
        line = "{} slots=1\n"
        from_operator = {
            "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
            "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        }

    with pods(line) as (launcher, workers):
        worker = container_of(manifest, "Worker")
        for number, pod in enumerate(workers):
            start(pod, worker, {**image, "HABANA_VISIBLE_MODULES": f"{number},7"})
        crawling = container_of(
            rendered("--np=2", f"--mpi={flavour}", "--env=TROUBLE=0:train:3+:sleep3", "--", *command), "Launcher"
        )
        first = start(launcher, crawling, {**image, **from_operator})
        first.wait_until(Path("asleep").exists)
        workers[1].run(worker["lifecycle"]["preStop"]["exec"]["command"])
        # Between hosts, Intel MPI may report a status of its own in place of that of the ranks.
        assert first.wait() in ((143, 255) if flavour == "intel" else (143,)), first.stderr
        assert "stopped at step" in first.stderr
        assert list(Path("run/checkpoints").glob("*.safetensors"))
        second = start(launcher, container_of(manifest, "Launcher"), {**image, **from_operator})
        assert (second.result["world_size"], second.result["step"]) == (2, 30) and "resum" in second.stderr
    assert [Path(pod.name).read_text() for pod in workers] == ["/kernels 0,7\n", "/kernels 1,7\n"]
