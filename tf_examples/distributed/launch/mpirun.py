"""Finds an mpirun, and writes its command line. Open MPI 4, Open MPI 5 and Intel MPI each have their own options."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tf_examples.console import say
from tf_examples.distributed import mpi
from tf_examples.distributed.launch.forwarding import forwarded_variables
from tf_examples.distributed.launch.job import Job, Process
from tf_examples.distributed.launch.loopback import loopback_environment
from tf_examples.distributed.rendezvous import INTERFACE_VARIABLE, LOOPBACK
from tf_examples.distributed.world import is_this_host, open_ports_allowed
from tf_examples.errors import UsageError

# The values of `--mpi`, and the flavours that each accepts. The first stands in where none is installed.
MPI_CHOICES = {
    "auto": (mpi.OPEN_MPI_4, mpi.OPEN_MPI_5, mpi.INTEL_MPI),
    "openmpi": (mpi.OPEN_MPI_4, mpi.OPEN_MPI_5),
    mpi.OPEN_MPI_4: (mpi.OPEN_MPI_4,),
    mpi.OPEN_MPI_5: (mpi.OPEN_MPI_5,),
    mpi.INTEL_MPI: (mpi.INTEL_MPI,),
}

# Intel's mpirun is a shell script around this program. A request to stop would end the script, and not reach the ranks.
_INTEL_PROGRAM = "mpiexec.hydra"
_INTERFACE_VARIABLES = (INTERFACE_VARIABLE, "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME")
_VERSION_SECONDS = 60


@dataclass(frozen=True)
class Network:
    """The hosts of a job, and how to reach them.

    Attributes:
        hosts: Each host's number of slots, or None where it was not given. Empty for this host alone.
        ssh_port: The port of sshd on the other hosts.
        interface: The network interface between the hosts.
        ssh_options: Further settings for ssh, each as `NAME=VALUE`.
    """

    hosts: Mapping[str, int | None] = field(default_factory=dict)
    ssh_port: int | None = None
    interface: str | None = None
    ssh_options: Sequence[str] = ()

    @property
    def ssh_arguments(self) -> str:
        """The port and the settings, as ssh takes them."""
        words = [f"-p {self.ssh_port}"] if self.ssh_port else []
        return " ".join([*words, *(f"-o {option}" for option in self.ssh_options)])


@dataclass(frozen=True)
class Mpirun:
    """The path of an mpirun, and which of `mpi.TITLES` it belongs to."""

    path: Path
    flavour: str


def mpirun_process(job: Job, network: Network, *, dry_run: bool = False) -> Process:
    """Returns the mpirun process that starts a job's ranks.

    Args:
        job: What to start. Its `mpi` chooses among the installed MPIs.
        network: Where to start it.
        dry_run: The command is only printed, so mpirun need not be installed.
    """
    mpirun = choose_mpirun(job.mpi)
    if mpirun is None and not dry_run:
        raise UsageError(_why_none_is_chosen(job.mpi))
    mpirun = mpirun or Mpirun(Path("mpirun"), MPI_CHOICES[job.mpi][0])

    env = job.env_values
    if network.interface:
        env |= dict.fromkeys(_INTERFACE_VARIABLES, network.interface)
    placement = place_ranks(job.ranks, network.hosts) if network.hosts else {}
    forwarded: list[str] = []
    if all(is_this_host(host) for host in placement):
        placement = {}
        if not open_ports_allowed({**os.environ, **env}):
            env |= loopback_environment(env.get("LD_PRELOAD"))
    else:
        env = _settings_between_hosts(mpirun) | env
        forwarded, kept_here = forwarded_variables([*job.env, *env])
        for name in kept_here:
            say(f"note: {name} may hold a credential, so other hosts do not get it; --env={name} passes it on")

    if mpirun.flavour == mpi.INTEL_MPI:
        command = [str(mpirun.path.with_name(_INTEL_PROGRAM)), *_intel_options(placement, network, forwarded)]
    else:
        command = [str(mpirun.path), *_open_mpi_options(mpirun.flavour, placement, network, forwarded)]
    return Process([*command, "-n", str(job.ranks), *job.rank_command(sys.executable)], env)


def choose_mpirun(asked: str = "auto") -> Mpirun | None:
    """Returns the first mpirun on `search_path` that `--mpi=asked` accepts. One that suits Horovod comes first."""
    horovod = mpi.horovod_library()
    accepted = []
    for path in _installed_mpiruns():
        flavour = mpi.flavour_of_version(version_of(path))
        if flavour is None or flavour not in MPI_CHOICES[asked]:
            continue
        if horovod is None or horovod.flavour == flavour:
            return Mpirun(Path(path), flavour)
        accepted.append(Mpirun(Path(path), flavour))
    return accepted[0] if accepted else None


def place_ranks(ranks: int, hosts: Mapping[str, int | None]) -> dict[str, int]:
    """Returns each host's number of ranks. Hosts with slots are filled in order, and hosts without share evenly."""
    placement = {}
    unplaced = ranks
    for position, (host, slots) in enumerate(hosts.items()):
        even_share = math.ceil(unplaced / (len(hosts) - position))
        count = min(unplaced, slots or even_share)
        if count:
            placement[host] = count
            unplaced -= count
    if unplaced:
        raise UsageError(f"--np={ranks}, but the hosts have only {ranks - unplaced} slots")
    return placement


def search_path() -> str:
    """Returns a PATH in which this environment's own programs come first, even when it is not activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


def find_mpirun() -> str | None:
    """Returns the path of the first mpirun, whichever MPI it belongs to, or None if there is none."""
    return next(_installed_mpiruns(), None)


def version_of(mpirun: str) -> str:
    """Returns the first line of `mpirun --version`."""
    # Intel's script looks for its program on PATH.
    env = {**os.environ, "PATH": os.pathsep.join([str(Path(mpirun).parent), search_path()])}
    finished = subprocess.run(
        [mpirun, "--version"], capture_output=True, text=True, env=env, timeout=_VERSION_SECONDS, check=False
    )
    first_line, _, _ = (finished.stdout or finished.stderr).strip().partition("\n")
    return first_line


def _installed_mpiruns() -> Iterator[str]:
    for folder in dict.fromkeys(search_path().split(os.pathsep)):
        path = shutil.which("mpirun", path=folder)
        if path:
            yield str(Path(path).absolute())


def _why_none_is_chosen(asked: str) -> str:
    found = find_mpirun()
    if found is None:
        return "mpirun was not found; install the `mpi` extra, in a checkout: pip install '.[mpi]'"
    wanted = " or ".join(mpi.TITLES[flavour] for flavour in MPI_CHOICES[asked])
    return f"--mpi={asked} needs an mpirun of {wanted} on PATH, and {found} says: {version_of(found)}"


def _settings_between_hosts(mpirun: Mpirun) -> dict[str, str]:
    """The user's own values win."""
    settings = {}
    # The ranks meet through mpi4py, which by itself prefers this environment's MPI to mpirun's.
    library = mpirun.path.parent.parent / "lib" / mpi.LIBRARY_NAMES[mpirun.flavour]
    if library.is_absolute() and library.exists():
        settings["MPI4PY_LIBMPI"] = str(library)
    if mpirun.flavour == mpi.INTEL_MPI:
        settings |= mpi.INTEL_BETWEEN_HOSTS
    return {name: value for name, value in settings.items() if name not in os.environ}


def _open_mpi_options(
    flavour: str, placement: Mapping[str, int], network: Network, forwarded: Sequence[str]
) -> list[str]:
    """An empty `placement` means this host alone."""
    # Left to itself Open MPI may bind a rank to one core. Each rank binds itself instead.
    options = ["--bind-to", "none", "--oversubscribe"]
    if os.geteuid() == 0:
        options.append("--allow-run-as-root")

    # Version 5 has another runtime, PRRTE, whose settings have their own option and their own names.
    if flavour == mpi.OPEN_MPI_5:
        options += ["--prtemca", "prte_execute_quiet", "1", "--prtemca", "prte_keep_fqdn_hostnames", "1"]
        set_interface = ["--prtemca", "prte_if_include"]
        set_ssh_arguments = ["--prtemca", "plm_ssh_args"]
        # It refuses to be confined to loopback. On one host it starts no daemon that would need an interface.
        on_one_host = ["--mca", "btl", "self,sm"]
    else:
        options.append("--quiet")
        set_interface = ["--mca", "oob_tcp_if_include"]
        set_ssh_arguments = ["--mca", "plm_rsh_args"]
        on_one_host = ["--mca", "btl", "self,vader", *set_interface, "lo"]

    if not placement:
        # The ranks talk through shared memory, and to mpirun over loopback.
        return [*options, "--mca", "pml", "ob1", *on_one_host]
    options += ["-H", ",".join(f"{host}:{count}" for host, count in placement.items()), "--map-by", "slot"]
    if network.ssh_arguments:
        options += [*set_ssh_arguments, network.ssh_arguments]
    if network.interface:
        options += [*set_interface, network.interface, "--mca", "btl_tcp_if_include", network.interface]
    # By name, so that no value shows in a process list.
    for name in forwarded:
        options += ["-x", name]
    return options


def _intel_options(placement: Mapping[str, int], network: Network, forwarded: Sequence[str]) -> list[str]:
    """An empty `placement` means this host alone."""
    options = ["-genv", "I_MPI_PIN", "off"]  # each rank binds itself
    if not placement:
        return [*options, "-bootstrap", "fork", "-hosts", LOOPBACK, "-iface", "lo", "-genv", "I_MPI_FABRICS", "shm"]

    # Intel MPI takes one number of ranks for each host. Only the last host may get fewer.
    counts = list(placement.values())
    per_host = counts[0]
    if any(count != per_host for count in counts[:-1]) or counts[-1] > per_host:
        raise UsageError("under Intel MPI every host takes the same number of ranks")
    options += ["-hosts", ",".join(placement), "-ppn", str(per_host)]
    if network.ssh_arguments:
        options += ["-bootstrap-exec-args", network.ssh_arguments]
    if network.interface:
        options += ["-iface", network.interface]
    # Without a list it would send the whole environment, with every credential in it.
    return [*options, "-genvlist", ",".join(forwarded)]
