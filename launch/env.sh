#!/bin/bash
# Builds a virtual environment for one kind of device from its pinned file, and installs this checkout into it.
#
#   launch/env.sh cpu|gpu|xpu|hpu|intel-cpu [FOLDER]
#
# FOLDER defaults to .venv-DEVICE. PYTHON names the interpreter, where the pinned version is not on PATH.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
device=${1:-}
folder=${2:-.venv-$device}
pins=$root/launch/requirements/$device.txt

fail() {
  echo "error: $1" >&2
  exit 2
}

[[ -f $pins ]] || fail "usage: launch/env.sh cpu|gpu|xpu|hpu|intel-cpu [FOLDER]"
version=$(sed -n '1s/^# For Python \([0-9]*\.[0-9]*\).*/\1/p' "$pins")
python=${PYTHON:-python$version}
# pyenv runs only the version that is selected.
PYENV_VERSION=$version "$python" -c "import sys; sys.exit(not sys.version.startswith('$version.'))" 2>/dev/null ||
  fail "the $device environment needs Python $version; install it, or name it with PYTHON=/path/to/python"
PYENV_VERSION=$version "$python" -m venv "$folder"
folder=$(cd "$folder" && pwd)

# --no-deps, because TensorFlow 2.15 asks for Keras 2. The pinned file is complete.
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check uv
install=("$folder/bin/uv" pip install --quiet --python "$folder/bin/python" --no-deps)
"${install[@]}" --compile-bytecode --requirement "$pins" --editable "$root"

if [[ $device == xpu ]] && ! grep -q LD_LIBRARY_PATH "$folder/bin/activate"; then
  # The plug-in looks for oneAPI's libraries while TensorFlow is imported.
  echo "export LD_LIBRARY_PATH=\"\$VIRTUAL_ENV/lib\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}\"" >>"$folder/bin/activate"
fi
if [[ $device == hpu && -d /usr/include/habanalabs ]]; then
  # It compiles against the SynapseAI headers and the system's MPI.
  "${install[@]}" setuptools wheel cloudpickle
  PATH=$folder/bin:$PATH "${install[@]}" --no-build-isolation habana-horovod==1.14.0.493
elif [[ $device == hpu ]]; then
  echo "note: SynapseAI is not installed, so habana-horovod was left out; multi_worker does not need it" >&2
fi
echo "Ready: source $folder/bin/activate && tf-examples doctor" >&2
