#!/bin/bash
# Runs a tf-examples command on several ranks of this host.
#
#   launch/mpirun.sh 2 train --model=resnet --recipe=demo
#
# Each rank finds its place in mpirun's variables, takes its own card or its share of the cores, and joins the others
# through Horovod if that was built for this MPI, else through multi_worker. For other hosts and restarts, use `launch`.
# The ranks open no port, but a bare mpirun does; `tf-examples launch --via=mpirun` keeps that on loopback too.
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: launch/mpirun.sh RANKS COMMAND [FLAGS]" >&2
  exit 2
fi
ranks=$1
shift

# Each MPI has its own options for the same things: no binding of a rank to one core, shared memory, and loopback.
program=mpirun
open_mpi=(--oversubscribe --bind-to none --mca pml ob1)
if ((EUID == 0)); then open_mpi+=(--allow-run-as-root); fi
case $(mpirun --version) in
  *Intel*)
    program=mpiexec.hydra # Intel's mpirun is a script around this, and passes on no signal
    options=(-bootstrap fork -hosts 127.0.0.1 -iface lo -genv I_MPI_FABRICS shm -genv I_MPI_PIN off)
    ;;
  *"(Open MPI) "[1-4].* | *OpenRTE*) options=("${open_mpi[@]}" --mca btl "self,vader" --mca oob_tcp_if_include lo) ;;
  *"(Open MPI) "*) options=("${open_mpi[@]}" --mca btl "self,sm") ;;
  *)
    echo "error: this needs the mpirun of Open MPI or Intel MPI; tf-examples launch needs none" >&2
    exit 2
    ;;
esac

exec "$program" "${options[@]}" -n "$ranks" tf-examples "$@"
