"""Follows MPIJobs, and creates one again after its node has evicted a worker.

The MPI operator replaces a worker that was deleted, as in a drain, and restarts the launcher as often as the job
allows. But a worker that a node evicts, for want of memory or disk, fails the whole MPIJob, whatever the job says.
"""

from __future__ import annotations

import copy
import json
import subprocess
import time
from collections.abc import Sequence

from tf_examples.console import say
from tf_examples.distributed.launch.kubernetes import Manifest, render
from tf_examples.errors import RunError

POLL_SECONDS = 10.0

_EVICTED = "MPIJobEvicted"
# The cluster's API may be away for a while, during which the job runs on.
_MAX_SILENT_POLLS = 30


def follow(manifests: Sequence[Manifest]) -> int:
    """Waits for MPIJobs that have been created. Each eviction uses one of that job's restarts.

    Returns:
        0 if all have succeeded, and otherwise 1.
    """
    running = [copy.deepcopy(manifest) for manifest in manifests]
    say("launch: following the job, to create it again if a worker is evicted. If you stop launch, the job runs on")
    status = 0
    while running:
        time.sleep(POLL_SECONDS)
        for manifest in list(running):
            name = manifest["metadata"]["name"]
            outcome = _outcome(manifest)
            policy = manifest["spec"]["runPolicy"]
            if outcome == _EVICTED and policy["backoffLimit"]:
                policy["backoffLimit"] -= 1
                say(f"launch: a worker of {name} was evicted; restarting, with {policy['backoffLimit']} more to spare")
                _create_again(manifest)
            elif outcome:
                say(f"launch: {name} has ended: {outcome}")
                running.remove(manifest)
                status = status if outcome == "Succeeded" else 1
    return status


def _outcome(manifest: Manifest) -> str | None:
    """Returns "Succeeded", or the reason for a failure, or None while the job runs."""
    command = [*_kubectl("get", manifest), "--ignore-not-found", "--output=json"]
    for _ in range(_MAX_SILENT_POLLS):
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if answer.returncode == 0:
            break
        time.sleep(POLL_SECONDS)
    else:
        raise RunError(f"kubectl does not answer, so the job runs on unwatched: {answer.stderr.strip()}")
    if not answer.stdout.strip():
        return "Deleted"
    conditions = json.loads(answer.stdout).get("status", {}).get("conditions") or []
    reasons = {each["type"]: each.get("reason") or each["type"] for each in conditions if each["status"] == "True"}
    return "Succeeded" if "Succeeded" in reasons else reasons.get("Failed")


def _create_again(manifest: Manifest) -> None:
    """The manifest names the same run folder, so the new job resumes."""
    try:
        # In the foreground, so that the old ranks have saved and gone before the new ones start.
        subprocess.run([*_kubectl("delete", manifest), "--cascade=foreground"], stdin=subprocess.DEVNULL, check=True)
        subprocess.run(["kubectl", "create", "-f", "-"], input=render([manifest]), text=True, check=True)
    except subprocess.CalledProcessError as error:
        raise RunError(
            f"`kubectl {error.cmd[1]}` failed, so {manifest['metadata']['name']} was not restarted"
        ) from error


def _kubectl(verb: str, manifest: Manifest) -> list[str]:
    metadata = manifest["metadata"]
    namespace = [f"--namespace={metadata['namespace']}"] if "namespace" in metadata else []
    return ["kubectl", verb, f"mpijobs.kubeflow.org/{metadata['name']}", *namespace]
