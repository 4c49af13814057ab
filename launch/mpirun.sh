#!/bin/bash
# Runs a tf-examples command on several ranks of this host.
#
#   launch/mpirun.sh 2 train --model=resnet --recipe=demo
#
# Each rank finds its place in mpirun's variables, takes its own card or its share of the cores, and joins the others
# through Horovod if that is installed, else through multi_worker. For other hosts and restarts: tf-examples launch.
# The ranks open no port, but a bare mpirun does; `tf-examples launch --via=mpirun` keeps that on loopback too.
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: launch/mpirun.sh RANKS COMMAND [FLAGS]" >&2
  exit 2
fi
ranks=$1
shift

options=(
  -n "$ranks" --oversubscribe
  --bind-to none                                          # or Open MPI may confine each rank to one core
  --mca pml ob1 --mca btl "self,vader" --mca oob_tcp_if_include lo # one host: shared memory and loopback
)
if ((EUID == 0)); then options+=(--allow-run-as-root); fi

exec mpirun "${options[@]}" tf-examples "$@"
