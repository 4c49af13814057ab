"""A job as Kubernetes YAML: a `batch/v1` Job on one node, a Kubeflow MPIJob on several."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from tf_examples.distributed.launch import loopback, shell
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.mpirun import ON_LOOPBACK, open_mpi_options
from tf_examples.distributed.launch.volumes import DNS_NAME, SHARED_MEMORY, Volume
from tf_examples.errors import UsageError

Manifest = dict[str, Any]

_PYTHON = "python3"
_QUANTITY = r"\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?"
DEFAULT_SECRET = "tf-examples"

_WAIT_FOR_WORKERS = """\
# Workers' names enter DNS a little after their pods are ready.
deadline=$((SECONDS + 300))
while read -r host _; do
  until getent hosts "$host" >/dev/null; do
    if ((SECONDS > deadline)); then echo "error: the worker $host did not appear in 300 s" >&2; exit 1; fi
    sleep 2
  done
done </etc/mpi/hostfile
"""

# In a worker pod the ranks are children of sshd, and would not see the pod's SIGTERM.
_STOP_RANKS = """\
for status in /proc/[0-9]*/environ; do
  if grep -qsz '^OMPI_COMM_WORLD_RANK=' "$status"; then ranks+=("${status//[^0-9]/}"); fi
done
for rank in "${ranks[@]}"; do kill -USR1 "$rank"; done
for rank in "${ranks[@]}"; do while kill -0 "$rank" 2>/dev/null; do sleep 1; done; done
"""


@dataclass(frozen=True)
class Pod:
    """`cpu`, `memory` and `hugepages` are for each pod."""

    image: str
    device_resource: str | None = None
    cpu: str | None = None
    memory: str | None = None
    hugepages: str | None = None
    namespace: str | None = None
    service_account: str | None = None
    pull_secret: str | None = None
    workdir: str | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    volumes: Sequence[Volume] = ()
    # The Secret that holds the variables which the job passes by name.
    secret: str = DEFAULT_SECRET

    def __post_init__(self) -> None:
        patterns = dict.fromkeys(("cpu", "memory", "hugepages"), _QUANTITY)
        patterns |= dict.fromkeys(("namespace", "service_account", "pull_secret", "secret"), DNS_NAME)
        patterns |= {"image": r"\S+", "device_resource": rf"{DNS_NAME}/[\w.-]+", "workdir": "/.*"}
        for name, pattern in patterns.items():
            if (value := getattr(self, name)) is not None and not re.fullmatch(pattern, value):
                raise UsageError(f"--{name}={value} is not valid in Kubernetes")
        if self.hugepages and not (self.cpu or self.memory):
            raise UsageError("Kubernetes grants --hugepages only together with --cpu or --memory")


def manifest(job: Job, pod: Pod, ssh_port: int | None = None, *, suspended: bool = False) -> Manifest:
    """A suspended job can be created, but starts no pod."""
    suspension = {"suspend": True} if suspended else {}
    metadata = {"name": job.name, "labels": {"app.kubernetes.io/name": "tf-examples"}}
    metadata |= {"namespace": pod.namespace} if pod.namespace else {}
    if job.nodes > 1:
        spec = _mpi_job(job, pod, ssh_port or 22)
        spec["runPolicy"] |= suspension
        return {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": metadata, "spec": spec}
    container = _container(job, pod, job.ranks) | _mpirun(job, shell.RECORD_HARDWARE, ON_LOOPBACK)
    bad_input = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [UsageError.exit_status]}}
    spec = {
        **suspension,
        "backoffLimit": job.max_restarts,
        "podFailurePolicy": {"rules": [bad_input]},
        "template": _template(job, pod, container, "Never"),
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def secret_command(names: Sequence[str], pod: Pod) -> str:
    """The bash command that copies these variables into the pod's Secret, without showing them in a process list."""
    words = ["kubectl create secret generic", pod.secret]
    if pod.namespace:
        words.append(f"--namespace={pod.namespace}")
    words += [f'--from-file={name}=<(printf %s "${name}")' for name in names]
    return " ".join(words)


def render(manifests: Sequence[Manifest]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        # Kubernetes reads more words as numbers and booleans than PyYAML does, such as 1e-3 and y.
        doubtful = re.fullmatch(r"[-+.]?\d[\w.+-]*|[yYnN]", value)
        return dumper.represent_scalar(
            "tag:yaml.org,2002:str", value, "|" if "\n" in value else "'" if doubtful else None
        )

    Dumper.add_representer(str, text)
    return yaml.dump_all(manifests, Dumper=Dumper, sort_keys=False, width=1000)


def _mpi_job(job: Job, pod: Pod, ssh_port: int) -> Manifest:
    ssh = f"-p {ssh_port} -o ConnectionAttempts=10 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    launcher = _container(job, pod, 0) | _mpirun(job, _WAIT_FOR_WORKERS, ("--mca", "plm_rsh_args", ssh))
    sshd = f"exec /usr/sbin/sshd -De -p {ssh_port} -o StrictModes=no\n"
    worker = _container(job, pod, job.ranks_per_node) | {
        "command": ["bash", "-c", _literal(shell.RECORD_HARDWARE + sshd)],
        "readinessProbe": {"tcpSocket": {"port": ssh_port}, "periodSeconds": 2},
        "lifecycle": {"preStop": {"exec": {"command": ["bash", "-c", _STOP_RANKS]}}},
    }
    return {
        "slotsPerWorker": job.ranks_per_node,
        "launcherCreationPolicy": "WaitForWorkersReady",
        "runPolicy": {"cleanPodPolicy": "Running", "backoffLimit": job.max_restarts},
        "mpiReplicaSpecs": {
            "Launcher": {"replicas": 1, "restartPolicy": "Never", "template": _template(job, pod, launcher)},
            "Worker": {"replicas": job.nodes, "template": _template(job, pod, worker)},
        },
    }


def _mpirun(job: Job, preamble: str, network: Sequence[str]) -> Manifest:
    """The user's words travel as arguments of the script, never inside it."""
    forwarded = ["PATH", *job.env] if job.nodes > 1 else []
    mpirun = shell.join(["mpirun", *open_mpi_options(job.ranks, forwarded, as_root=True), *network])
    if job.nodes == 1:
        mpirun = f"{_PYTHON} -m {loopback.__name__} {mpirun}"
    script = f'{preamble}{shell.RUN_STOPPABLY}run {mpirun} "$@"\n'
    return {"command": ["bash", "-c", _literal(script), job.name], "args": [*map(_literal, job.rank_command(_PYTHON))]}


def _literal(text: str) -> str:
    """Kubernetes replaces $(NAME) in commands and values, and turns $$ into $."""
    return re.sub(r"\$(?=[$(])|(?<=\$)\$", "$$", text)


def _variable(name: str, value: str | None, pod: Pod) -> Manifest:
    """A variable that was passed by name may be a credential, so the manifest only says where to find it."""
    if value is None:
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": pod.secret, "key": name}}}
    return {"name": name, "value": _literal(value)}


def _container(job: Job, pod: Pod, cards: int) -> Manifest:
    container: Manifest = {
        "name": "tf-examples",
        "image": pod.image,
        "workingDir": pod.workdir,
        "env": [_variable(name, value, pod) for name, value in job.env.items()],
        "volumeMounts": [mount for _, mount in _volumes(pod)],
    }
    limits = {"cpu": pod.cpu, "memory": pod.memory, "hugepages-2Mi": pod.hugepages, pod.device_resource: str(cards)}
    limits = {name: amount for name, amount in limits.items() if name and amount}
    if cards and limits:
        container["resources"] = {"requests": limits, "limits": limits}
    return _without_blanks(container)


def _template(job: Job, pod: Pod, container: Manifest, restart_policy: str | None = None) -> Manifest:
    spec = {
        "restartPolicy": restart_policy,
        "terminationGracePeriodSeconds": job.grace_seconds,
        "serviceAccountName": pod.service_account,
        "imagePullSecrets": [{"name": pod.pull_secret}] if pod.pull_secret else None,
        "nodeSelector": dict(pod.node_selector),
        "containers": [container],
        "volumes": [volume for volume, _ in _volumes(pod)],
    }
    return {"spec": _without_blanks(spec)}


def _volumes(pod: Pod) -> list[tuple[Manifest, Manifest]]:
    # Ranks talk through shared memory, of which a container gets only 64 MB.
    pairs: list[tuple[Manifest, Manifest]] = [
        ({"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "shm", "mountPath": SHARED_MEMORY})
    ]
    for number, volume in enumerate(pod.volumes, 1):
        name = f"volume-{number}"
        if volume.is_on_node:
            source = {"hostPath": {"path": volume.source}}
        else:
            source = {"persistentVolumeClaim": {"claimName": volume.source}}
        pairs.append(
            ({"name": name, **source}, {"name": name, "mountPath": volume.mount, "readOnly": volume.read_only})
        )
    return pairs


def _without_blanks(fields: Manifest) -> Manifest:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
