"""Two hosts, as network namespaces joined by one cable and to nothing else."""

import os
import shutil
from typing import NamedTuple

import pytest
from support import run


class Host(NamedTuple):
    namespace: str
    address: str

    @property
    def prefix(self):
        """Put before a command, these words run it on this host."""
        return ["ip", "netns", "exec", self.namespace]


@pytest.fixture
def two_hosts():
    first, second = (Host(f"tf-examples-{os.getpid()}-{number}", f"10.77.0.{number}") for number in (1, 2))
    if not shutil.which("ip") or run(["ip", "netns", "add", first.namespace]).wait():
        pytest.skip("making network namespaces needs root and iproute2")
    try:
        commands = [
            f"netns add {second.namespace}",
            f"-n {first.namespace} link add cable type veth peer name cable netns {second.namespace}",
        ]
        for host in (first, second):
            steps = (f"address add {host.address}/24 dev cable", "link set cable up", "link set lo up")
            commands += [f"-n {host.namespace} {step}" for step in steps]
        for command in commands:
            job = run(["ip", *command.split()])
            if job.wait():
                pytest.skip(f"this kernel cannot join two namespaces: {job.stderr}")
        yield first, second
    finally:
        for host in (first, second):
            run(["ip", "netns", "delete", host.namespace])
