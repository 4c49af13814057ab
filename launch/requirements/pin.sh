#!/bin/bash
# Writes each DEVICE.txt from DEVICE.in and the project's own dependencies. Needs uv.
# Versions that are already pinned stay, unless you pass --upgrade.
set -euo pipefail
cd "$(dirname "$0")"
options=("$@")

pin() {
  local device=$1 python=$2
  shift 2
  uv pip compile --quiet --no-header --no-annotate --python-version="$python" \
    --python-platform=x86_64-manylinux_2_31 --extra={detection,mlpf,text,tfds,tune,volumes} \
    --output-file="$device.txt" "$@" "${options[@]}" ../../setup.cfg "$device.in"
  sed --in-place "1i # For Python $python. Written by pin.sh from $device.in." "$device.txt"
}

pin cpu 3.11
pin gpu 3.11
pin intel-cpu 3.11 --override=tf215-overrides.in
pin xpu 3.11 --override=tf215-overrides.in
pin hpu 3.10 --override=tf215-overrides.in --override=hpu-overrides.in
