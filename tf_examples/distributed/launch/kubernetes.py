"""A job as Kubernetes YAML: a `batch/v1` Job on one node, and a Kubeflow MPIJob on several."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from tf_examples.distributed.launch import pod_scripts
from tf_examples.distributed.launch.job import PYTHON_ON_PATH, Job
from tf_examples.distributed.launch.volumes import DNS_NAME, SHARED_MEMORY, Volume
from tf_examples.errors import UsageError

Manifest = dict[str, Any]

DEFAULT_SECRET = "tf-examples"

# What each maker's device plug-in calls a card.
DEVICE_RESOURCES = {"hpu": "habana.ai/gaudi", "xpu": "gpu.intel.com/i915", "gpu": "nvidia.com/gpu"}

_SSH_PORT = 22
_QUANTITY = r"\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?"
# Kubernetes reads more words as numbers and booleans than PyYAML does, such as 1e-3 and y.
_NUMBER_OR_BOOLEAN = re.compile(r"[-+.]?\d[\w.+-]*|[yYnN]")

# The label of an MPIJob's launcher pod. Its value is the job's name.
_LAUNCHER_LABEL = "tf-examples/launcher-of"


@dataclass(frozen=True)
class Pod:
    """What each pod of a job runs in, and what it asks the cluster for. The fields are `launch`'s flags.

    Attributes:
        device_resource: The cluster's name for a card, where it is not the one in `DEVICE_RESOURCES`.
        secret: The Secret that holds the variables which the job passes by name.
    """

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
    secret: str = DEFAULT_SECRET

    def __post_init__(self) -> None:
        _check("image", self.image, r"\S+")
        _check("device_resource", self.device_resource, rf"{DNS_NAME}/[\w.-]+")
        _check("cpu", self.cpu, _QUANTITY)
        _check("memory", self.memory, _QUANTITY)
        _check("hugepages", self.hugepages, _QUANTITY)
        _check("namespace", self.namespace, DNS_NAME)
        _check("service_account", self.service_account, DNS_NAME)
        _check("pull_secret", self.pull_secret, DNS_NAME)
        _check("secret", self.secret, DNS_NAME)
        _check("workdir", self.workdir, "/.*")
        if self.hugepages and not (self.cpu or self.memory):
            raise UsageError("Kubernetes grants --hugepages only together with --cpu or --memory")


def manifest(job: Job, pod: Pod, ssh_port: int | None = None, *, suspended: bool = False) -> Manifest:
    """Returns the Kubernetes object that runs a job.

    Args:
        job: What to run.
        pod: What to run it in.
        ssh_port: The port of the workers' sshd, in a job on several nodes.
        suspended: Make an object that can be created, but starts no pod.
    """
    metadata = {"name": job.name, "labels": {"app.kubernetes.io/name": "tf-examples"}, "namespace": pod.namespace}
    run_policy: Manifest = {"backoffLimit": job.max_restarts}
    if suspended:
        run_policy["suspend"] = True
    if job.nodes == 1:
        header = {"apiVersion": "batch/v1", "kind": "Job"}
        spec = _job_spec(job, pod, run_policy)
    else:
        header = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob"}
        spec = _mpi_job_spec(job, pod, run_policy, ssh_port or _SSH_PORT)
    return {**header, "metadata": _without_blanks(metadata), "spec": spec}


def render(manifests: Sequence[Manifest]) -> str:
    """Returns the manifests as one YAML stream for `kubectl`."""
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=1000)


def secret_command(names: Sequence[str], pod: Pod) -> str:
    """Returns the bash command that copies these variables into the pod's Secret, unseen by a process list."""
    words = ["kubectl create secret generic", pod.secret]
    if pod.namespace:
        words.append(f"--namespace={pod.namespace}")
    words += [f'--from-file={name}=<(printf %s "${name}")' for name in names]
    return " ".join(words)


def _job_spec(job: Job, pod: Pod, run_policy: Manifest) -> Manifest:
    """One pod, in which mpirun starts all ranks."""
    template = _pod_template(job, pod, _start_ranks(job, pod_scripts.one_pod(job)), runs_ranks=True)
    template["spec"]["restartPolicy"] = "Never"
    fail_on_bad_input = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [UsageError.exit_status]}}
    return {**run_policy, "podFailurePolicy": {"rules": [fail_on_bad_input]}, "template": template}


def _mpi_job_spec(job: Job, pod: Pod, run_policy: Manifest, ssh_port: int) -> Manifest:
    """A worker pod with sshd on each node, and a launcher pod whose mpirun starts the ranks in them."""
    launcher = _pod_template(job, pod, _start_ranks(job, pod_scripts.launcher(job, ssh_port)), runs_ranks=False)
    launcher["metadata"] = {"labels": {_LAUNCHER_LABEL: job.name}}
    worker = _pod_template(job, pod, _start_sshd(job, ssh_port), runs_ranks=True)
    # The operator never replaces a worker that has failed, so for a restart its container must come back by itself.
    worker_policy = "OnFailure" if job.max_restarts else "Never"
    return {
        "mpiImplementation": "Intel" if pod_scripts.uses_intel_mpi(job) else "OpenMPI",
        "slotsPerWorker": job.ranks_per_node,
        "launcherCreationPolicy": "WaitForWorkersReady",
        "runPolicy": {"cleanPodPolicy": "Running", **run_policy},
        "mpiReplicaSpecs": {
            "Launcher": {"replicas": 1, "restartPolicy": "Never", "template": launcher},
            "Worker": {"replicas": job.nodes, "restartPolicy": worker_policy, "template": worker},
        },
    }


def _start_sshd(job: Job, ssh_port: int) -> Manifest:
    """A worker container's command, and how Kubernetes watches and stops it."""
    return {
        "command": ["bash", "-c", _literal(pod_scripts.worker(job, ssh_port))],
        "readinessProbe": {"tcpSocket": {"port": ssh_port}, "periodSeconds": 2},
        "lifecycle": {"preStop": {"exec": {"command": ["bash", "-c", pod_scripts.STOP_RANKS]}}},
    }


def _start_ranks(job: Job, script: str) -> Manifest:
    """A container's command and arguments. The user's words travel as arguments of the script, never inside it."""
    return {
        "command": ["bash", "-c", _literal(script), job.name],
        "args": [_literal(word) for word in job.command_for(PYTHON_ON_PATH)],
    }


def _container(job: Job, pod: Pod, runs_ranks: bool) -> Manifest:
    """What all containers have in common. One that runs no ranks asks for no resources."""
    mounts: list[Manifest] = [{"name": "shm", "mountPath": SHARED_MEMORY}]
    for name, volume in _named_volumes(pod).items():
        mounts.append({"name": name, "mountPath": volume.mount, "readOnly": volume.read_only})
    container = {
        "name": "tf-examples",
        "image": pod.image,
        "workingDir": pod.workdir,
        "env": [_variable(name, value, pod) for name, value in job.env.items()],
        "volumeMounts": mounts,
        "resources": _resources(job, pod) if runs_ranks else None,
    }
    return _without_blanks(container)


def _variable(name: str, value: str | None, pod: Pod) -> Manifest:
    """A variable that was passed by name may be a credential, so the manifest only says where to find it."""
    if value is None:
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": pod.secret, "key": name}}}
    return {"name": name, "value": _literal(value)}


def _resources(job: Job, pod: Pod) -> Manifest:
    amounts = _without_blanks({"cpu": pod.cpu, "memory": pod.memory, "hugepages-2Mi": pod.hugepages})
    resource = pod.device_resource or DEVICE_RESOURCES.get(job.device)
    if job.device != "auto" and resource in DEVICE_RESOURCES.values() and resource != DEVICE_RESOURCES.get(job.device):
        raise UsageError(f"--device_resource={resource} is not the kind of device that the command names, {job.device}")
    if resource:
        amounts[resource] = str(job.cards_per_node)
    return _without_blanks({"requests": amounts, "limits": amounts})


def _pod_template(job: Job, pod: Pod, start: Manifest, *, runs_ranks: bool) -> Manifest:
    """`start` holds the fields that say what the pod's container runs."""
    # MPI's ranks talk through this shared memory, of which a container otherwise gets only 64 MB.
    volumes: list[Manifest] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    for name, volume in _named_volumes(pod).items():
        if volume.is_on_node:
            volumes.append({"name": name, "hostPath": {"path": volume.source}})
        else:
            volumes.append({"name": name, "persistentVolumeClaim": {"claimName": volume.source}})
    spec: Manifest = {
        "terminationGracePeriodSeconds": job.grace_seconds,
        "serviceAccountName": pod.service_account,
        "imagePullSecrets": [{"name": pod.pull_secret}] if pod.pull_secret else None,
        "nodeSelector": dict(pod.node_selector),
        "containers": [_container(job, pod, runs_ranks) | start],
        "volumes": volumes,
    }
    if job.exclusive and runs_ranks:
        spec["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_alone_on_node(job)]}
        }
    return {"spec": _without_blanks(spec)}


def _alone_on_node(job: Job) -> Manifest:
    """Keeps a pod off every node that runs another, and keeps others off its node. The system's own pods may stay."""
    others = [
        # The pods of DaemonSets run on every node, and always have this label.
        {"key": "pod-template-generation", "operator": "DoesNotExist"},
        # The job's own launcher would wait for ever if the workers have taken all nodes that it may use.
        {"key": _LAUNCHER_LABEL, "operator": "NotIn", "values": [job.name]},
    ]
    namespaces = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]
    return {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchExpressions": others},
        "namespaceSelector": {"matchExpressions": namespaces},
    }


def _named_volumes(pod: Pod) -> dict[str, Volume]:
    return {f"volume-{number}": volume for number, volume in enumerate(pod.volumes, 1)}


def _literal(text: str) -> str:
    """Escapes a command or a value, in which Kubernetes would replace `$(NAME)` and turn `$$` into `$`."""
    return re.sub(r"\$(?=[$(])|(?<=\$)\$", "$$", text)


def _without_blanks(fields: Manifest) -> Manifest:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _check(flag: str, value: str | None, pattern: str) -> None:
    if value is not None and not re.fullmatch(pattern, value):
        raise UsageError(f"--{flag}={value} is not valid in Kubernetes")


class _Dumper(yaml.SafeDumper):
    """Writes YAML that is easy to read: repeated parts in full, and scripts as blocks."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None
    if "\n" in text:
        style = "|"
    elif _NUMBER_OR_BOOLEAN.fullmatch(text):
        style = "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
