#!/bin/bash
# Writes each DEVICE.txt from DEVICE.in and the project's own dependencies. Needs uv.
set -euo pipefail
cd "$(dirname "$0")"

pin() {
  local device=$1 python=$2
  shift 2
  {
    echo "# For Python $python. Written by pin.sh from $device.in."
    uv pip compile --quiet --no-header --no-annotate --python-version="$python" \
      --python-platform=x86_64-manylinux_2_31 --extra={detection,mlpf,text,tfds,volumes} "$@" ../../setup.cfg "$device.in"
  } >"$device.txt"
}

pin cpu 3.11
pin gpu 3.11
pin intel-cpu 3.11 --override=tf215-overrides.in
pin xpu 3.11 --override=tf215-overrides.in
pin hpu 3.10 --override=tf215-overrides.in
