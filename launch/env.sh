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
if [[ $device == hpu ]]; then
  # An older environment has this, whose files tensorflow-cpu would be mixed with.
  "$folder/bin/uv" pip uninstall --quiet --python "$folder/bin/python" tensorflow
fi
"${install[@]}" --compile-bytecode --requirement "$pins" --editable "$root"

# Sets a variable whenever the environment is activated.
export_on_activation() {
  grep -q "^export $1=" "$folder/bin/activate" || echo "export $1=\"$2\"" >>"$folder/bin/activate"
}

# It compiles against the SynapseAI headers and the system's MPI.
install_habana_horovod() {
  "${install[@]}" setuptools wheel cloudpickle "cmake<4"
  # Without these two folders its build imports Habana's package to find them, which fails under Keras 3.
  local modules=("$folder"/lib/python*/site-packages/habana_frameworks/tensorflow/tf2_*)
  TF_MODULES_ROOT=${modules[0]} BUILD_ROOT_LATEST=${modules[0]}/lib/habanalabs HOROVOD_WITH_MPI=1 PATH=$folder/bin:$PATH \
    "${install[@]}" --no-build-isolation --no-cache habana-horovod==1.14.0.493
}

if [[ $device == xpu ]]; then
  # The plug-in looks for oneAPI's libraries and for an OpenCL device while TensorFlow is imported.
  export_on_activation LD_LIBRARY_PATH "\$VIRTUAL_ENV/lib\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
  export_on_activation OCL_ICD_FILENAMES "\${OCL_ICD_FILENAMES:-\$VIRTUAL_ENV/lib/libintelocl.so}"
  "$folder/bin/python" -c "import ctypes; ctypes.CDLL('libze_loader.so.1')" 2>/dev/null ||
    echo "note: TensorFlow will not import here until Level Zero is installed (libze1 on Debian and Ubuntu)" >&2
elif [[ $device == hpu && (-d /usr/include/habanalabs || -n ${SYNAPSE_ROOT:-}) ]]; then
  install_habana_horovod
elif [[ $device == hpu ]]; then
  echo "note: SynapseAI is not installed, so habana-horovod was left out; multi_worker does not need it" >&2
fi
echo "Ready: source $folder/bin/activate && tf-examples doctor" >&2
