"""A job on two hosts, which are network namespaces."""

from pathlib import Path

import pytest
from support import COMMAND, distance, needs_horovod, needs_mpirun, run

import tf_examples

pytestmark = [pytest.mark.slow, needs_mpirun]

# Takes the place of ssh: a shell in the other namespace, with its own host name and none of the caller's variables.
SSH = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
shift
exec ip netns exec {namespace} unshare --uts env -i PATH="$PATH" HOME="$HOME" bash -c "hostname second; $*"
"""


@pytest.fixture
def on_first_host(two_hosts):
    first, second = two_hosts
    Path("remote").write_text(SSH.format(namespace=second.namespace))
    Path("remote").chmod(0o755)
    return [*first.prefix, "env", f"OMPI_MCA_plm_rsh_agent={Path('remote').absolute()}"]


@pytest.mark.parametrize("strategy", ["multi_worker", pytest.param("horovod", marks=needs_horovod)])
def test_two_hosts_give_the_weights_of_one_process(strategy, two_hosts, on_first_host):
    addresses = [host.address for host in two_hosts]
    launch = ["launch", "--np=2", f"--hosts={','.join(addresses)}", "--interface=cable"]
    train = ["train", "--model=cifar_cnn", "--recipe=tiny", f"--strategy={strategy}", "--model_dir=hosts"]
    result = run([*on_first_host, *COMMAND, *launch, "--", *train, "--connect_timeout=120"]).result
    assert (result["world_size"], result["strategy"]) == (2, strategy)
    tf_examples.train("cifar_cnn", recipe="tiny", data="digits", model_dir="alone")
    assert distance("hosts", "alone") < 1e-5
