"""Turns the Kubernetes flags into manifests, and refuses a job that would lose its model."""

from __future__ import annotations

import dataclasses

from tf_examples.cli.flags import FlagValues
from tf_examples.cli.launch.flags import parse_pairs
from tf_examples.console import say, warn
from tf_examples.distributed.launch import kubernetes
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.volumes import Volume, named_run_folder, why_run_is_lost
from tf_examples.errors import UsageError

_REMEDY = (
    "Put --workdir or --model_dir on a writable --volume, as in --volume=CLAIM:/runs --workdir=/runs, "
    "or add --throwaway if the run need not be kept"
)


def manifests_from_flags(flags: FlagValues, jobs: list[Job]) -> tuple[str, list[kubernetes.Manifest]]:
    """Returns the YAML of all jobs and their manifests, and tells the user on standard error what else they need."""
    pod = _pod(flags)
    jobs = [_with_device_of_resource(job, pod) for job in jobs]
    loss = None if flags.throwaway else _why_a_run_is_lost(jobs, pod)
    if loss:
        # A dry run that says nothing about storage is taken for a first look at the manifest.
        names_storage = pod.volumes or pod.workdir or named_run_folder(jobs[0].command)
        if names_storage or not flags.dry_run:
            raise UsageError(f"this job would lose its model when it ends: {loss}. {_REMEDY}")
        warn(f"this manifest is only a preview, and is suspended: {loss}. {_REMEDY}")

    secret_names = jobs[0].env_by_name
    if secret_names:
        say(
            f"note: the job reads {', '.join(secret_names)} from the Secret {pod.secret}, and waits until that exists. "
            f"To create it:\n  {kubernetes.secret_command(secret_names, pod)}"
        )

    # A printed manifest is often piped to kubectl, where a warning alone would not keep the model.
    manifests = [kubernetes.manifest(job, pod, flags.ssh_port, suspended=bool(loss)) for job in jobs]
    heading = f"# Suspended, because the run folder is on no volume. {_REMEDY}.\n" if loss else ""
    return heading + kubernetes.render(manifests), manifests


def _pod(flags: FlagValues) -> kubernetes.Pod:
    if not flags.image:
        raise UsageError("--via=kubernetes needs --image; launch/docker/ has a Dockerfile for each device")
    labels = parse_pairs(flags.node_selector, "node_selector", r"[\w./-]+")
    return kubernetes.Pod(
        image=flags.image,
        device_resource=flags.device_resource,
        cpu=flags.cpu,
        memory=flags.memory,
        hugepages=flags.hugepages,
        namespace=flags.namespace,
        service_account=flags.service_account,
        pull_secret=flags.pull_secret,
        workdir=flags.workdir,
        node_selector={label: value or "" for label, value in labels.items()},
        volumes=[Volume.parse(text) for text in flags.volume],
        secret=flags.secret,
    )


def _with_device_of_resource(job: Job, pod: kubernetes.Pod) -> Job:
    """A command that names no device takes the cards that its pod has, and they decide which MPI the image has."""
    for device, resource in kubernetes.DEVICE_RESOURCES.items():
        if job.device == "auto" and pod.device_resource == resource:
            return dataclasses.replace(job, device=device)
    return job


def _why_a_run_is_lost(jobs: list[Job], pod: kubernetes.Pod) -> str | None:
    """Each job of a sweep has a run folder of its own, so each is checked."""
    for job in jobs:
        reason = why_run_is_lost(job.command, pod.workdir, pod.volumes)
        if reason:
            return reason
    return None
