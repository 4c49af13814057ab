"""The bash that runs in a job's Kubernetes pods."""

from __future__ import annotations

from tf_examples.distributed import mpi
from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.launch import shell
from tf_examples.distributed.launch.job import PYTHON_ON_PATH, Job

# The MPI operator writes the workers' names here.
_HOSTFILE = "/etc/mpi/hostfile"
# Long enough for the cluster to replace a worker, on a node that must first pull the image.
_WAIT_SECONDS = 1800
# The workers are new, so their keys cannot be known.
_SSH_OPTIONS = ("ConnectionAttempts=10", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null")

_AROUND_SETUP = """\
# A sourced script would take the command for its own arguments, and a cd would move the run off its volume.
job_command=("$@") job_folder=$PWD
set --
{setup}cd "$job_folder" || exit 2
set -- "${{job_command[@]}}"
"""

_WAIT_FOR_WORKERS = """\
# A name enters DNS a little after its pod is ready, and after a restart a worker may still be on its way.
deadline=$((SECONDS + {seconds}))
wait_for() {{
  until "${{@:2}}" &>/dev/null; do
    if ((SECONDS > deadline)); then echo "error: $1 did not appear in {seconds} s" >&2; exit 1; fi
    sleep 2
  done
}}
while IFS=': ' read -r host _; do
  wait_for "$host" timeout 10 bash -c ": <>/dev/tcp/$host/{port}"
done <{hostfile}
"""
_FOR_INTEL_MPI = """\
# Intel MPI's workers call this pod by its name. The hosts are given below, and must not be given twice.
IFS=': ' read -r host _ <{hostfile}
wait_for "$HOSTNAME" getent hosts "$HOSTNAME.${{host#*.}}"
unset I_MPI_HYDRA_HOST_FILE
"""

_START_SSHD = """\
# sshd starts the ranks without this container's variables, such as those in which the cluster names its cards.
kept=
for name in {names}; do
  if [[ -v $name ]]; then kept+=" \\"$name=${{!name}}\\""; fi
done
exec /usr/sbin/sshd -De -p {port} -o StrictModes=no -o "SetEnv$kept"
"""

# In a worker pod the ranks are children of sshd, and would not see the pod's SIGTERM.
STOP_RANKS = """\
for status in /proc/[0-9]*/environ; do
  if grep -qszE '^(OMPI_COMM_WORLD_RANK|MPI_LOCALRANKID)=' "$status"; then ranks+=("${status//[^0-9]/}"); fi
done
for rank in "${ranks[@]}"; do kill -USR1 "$rank"; done
for rank in "${ranks[@]}"; do while kill -0 "$rank" 2>/dev/null; do sleep 1; done; done
"""


def one_pod(job: Job) -> str:
    """Returns the script of a pod that holds all ranks. Its arguments are the command."""
    return _setup(job) + shell.RECORD_HARDWARE + _launch(job, [f"--mpi={job.mpi}"])


def launcher(job: Job, ssh_port: int) -> str:
    """Returns the script of the pod that starts the ranks in the workers. Its arguments are the command."""
    wait = _WAIT_FOR_WORKERS.format(seconds=_WAIT_SECONDS, port=ssh_port, hostfile=_HOSTFILE)
    if uses_intel_mpi(job):
        wait += _FOR_INTEL_MPI.format(hostfile=_HOSTFILE)
        choice = mpi.INTEL_MPI
    else:
        # The operator has prepared the pods for Open MPI, so an image with Intel's is refused.
        choice = "openmpi" if job.mpi == "auto" else job.mpi
    flags = [f"--mpi={choice}", f"--hostfile={_HOSTFILE}", f"--ssh_port={ssh_port}"]
    flags += [f"--ssh_option={option}" for option in _SSH_OPTIONS]
    return _setup(job) + wait + _launch(job, flags)


def worker(job: Job, ssh_port: int) -> str:
    """Returns the script of a pod in which the launcher starts ranks."""
    cards = [kind.visibility_variable for kind in KINDS.values() if kind.visibility_variable]
    names = " ".join(["PATH", "LD_LIBRARY_PATH", *cards])
    return _setup(job) + shell.RECORD_HARDWARE + _START_SSHD.format(names=names, port=ssh_port)


def uses_intel_mpi(job: Job) -> bool:
    """Whether the job's image has Intel MPI, as that for Intel's cards has."""
    return job.mpi == mpi.INTEL_MPI or (job.mpi == "auto" and job.device == "xpu")


def _setup(job: Job) -> str:
    return _AROUND_SETUP.format(setup=shell.setup(job.setup)) if job.setup else ""


def _launch(job: Job, flags: list[str]) -> str:
    """Only inside the image can its mpirun be asked which options it takes, so `launch` runs there once more."""
    command = [PYTHON_ON_PATH, "-m", "tf_examples", "launch", "--via=mpirun", f"--np={job.ranks}", "--nocheck"]
    command += [f"--cores={job.cores}", f"--grace_seconds={job.grace_seconds}", *flags]
    command += [f"--env={name}" for name in job.env]
    return f'exec {shell.join(command)} -- "$@"\n'
