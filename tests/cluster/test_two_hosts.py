"""Two hosts, as network namespaces joined by one cable and to nothing else."""

import os
import shutil
from pathlib import Path

import pytest
from support import COMMAND, distance, needs_horovod, needs_mpirun, run

import tf_examples

pytestmark = [pytest.mark.slow, needs_mpirun]

ADDRESSES = ("10.77.0.1", "10.77.0.2")
# Takes the place of ssh: a shell in the other namespace, with its own host name and none of the caller's variables.
SSH = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
shift
exec ip netns exec {namespace} unshare --uts env -i PATH="$PATH" HOME="$HOME" bash -c "hostname second; $*"
"""


@pytest.fixture
def on_first_host():
    names = [f"tf-examples-{os.getpid()}-{number}" for number in (1, 2)]
    if not shutil.which("ip") or run(["ip", "netns", "add", names[0]]).wait():
        pytest.skip("making network namespaces needs root and iproute2")
    try:
        commands = [f"netns add {names[1]}", f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}"]
        for name, address in zip(names, ADDRESSES, strict=True):
            steps = (f"address add {address}/24 dev cable", "link set cable up", "link set lo up")
            commands += [f"-n {name} {step}" for step in steps]
        for command in commands:
            if (job := run(["ip", *command.split()])).wait():
                pytest.skip(f"this kernel cannot join two namespaces: {job.stderr}")
        Path("remote").write_text(SSH.format(namespace=names[1])), Path("remote").chmod(0o755)
        yield ["ip", "netns", "exec", names[0], "env", f"OMPI_MCA_plm_rsh_agent={Path('remote').absolute()}"]
    finally:
        for name in names:
            run(["ip", "netns", "delete", name])


@pytest.mark.parametrize("strategy", ["multi_worker", pytest.param("horovod", marks=needs_horovod)])
def test_two_hosts_give_the_weights_of_one_process(strategy, on_first_host):
    launch = ["launch", "--np=2", f"--hosts={','.join(ADDRESSES)}", "--interface=cable"]
    train = ["train", "--model=cifar_cnn", "--recipe=tiny", f"--strategy={strategy}", "--model_dir=hosts"]
    result = run([*on_first_host, *COMMAND, *launch, "--", *train, "--connect_timeout=120"]).result
    assert (result["world_size"], result["strategy"]) == (2, strategy)
    tf_examples.train("cifar_cnn", recipe="tiny", data="digits", model_dir="alone")
    assert distance("hosts", "alone") < 1e-5
