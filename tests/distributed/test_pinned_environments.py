"""Each pinned environment is complete, imports, and gets a Horovod that suits its device."""

import configparser
import json
import re
import shutil
from pathlib import Path

import pytest
from distributed.stacks import BUILD_SECONDS, build_stack, built_stack, in_stack
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, Job, mpirun, run

DEVICES = ("cpu", "gpu", "xpu", "hpu", "intel-cpu")
PINS = ROOT / "launch/requirements"
TINY = ("train", "--model=cifar_cnn", "--recipe=tiny", "--dataset=synthetic", "--device=cpu", "--steps=2")

# Configures for real, which is where the probes run, and compiles nothing.
CONFIGURE_ONLY = """#!/bin/sh
[ "$1" = --build ] || cmake "$@" >"{log}" 2>&1 || {{ cat "{log}"; exit 1; }}
"""
# Habana's Horovod without its compiled part, which needs a Gaudi.
IMPORT_HABANAS_HOROVOD = """
from unittest import mock
from tf_examples.distributed.devices.hpu import import_habana
from tf_examples.distributed.strategies.horovod import has_grouped_sum
import_habana().load_habana_module = mock.Mock()
from tensorflow.python.framework import load_library
with mock.patch.object(load_library, "load_op_library"):
    with mock.patch("horovod.common.basics.HorovodBasics"), mock.patch("horovod.common.util.check_extension"):
        import horovod.tensorflow as hvd
assert not has_grouped_sum(hvd)
"""
# Has Intel's own pass rewrite a step, before and after our settings, and prints the ops that it put in bfloat16.
CONVERTED_OPS = """
import json, tensorflow as tf
from tensorflow.python.grappler import tf_optimizer
from tf_examples.distributed.devices import Xpu
weights = tf.Variable(tf.ones([8, 8]))
bucket = tf.Variable(tf.ones([9, 8]))
def step(x, statistics):
    with tf.device("/job:localhost/replica:0/task:0/device:CPU:0"):
        gradient = tf.matmul(x, x, name="gradient")
        weights.assign(tf.subtract(weights, gradient, name="update"))
        bucket.assign(tf.concat([gradient, statistics], 0, name="join"))
graph = tf.function(step).get_concrete_function(tf.TensorSpec([8, 8]), tf.TensorSpec([1, 8])).graph
meta_graph = tf.compat.v1.train.export_meta_graph(graph_def=graph.as_graph_def(), graph=graph, collection_list=[])
meta_graph.collection_def["train_op"].node_list.value.extend(op.name for op in graph.control_outputs)
def converted():
    nodes = tf_optimizer.OptimizeGraph(tf.compat.v1.ConfigProto(), meta_graph).node
    in_bfloat16 = [node.name for node in nodes if node.attr["T"].type == tf.bfloat16.as_datatype_enum]
    # A product whose result is cast back at once is fused with that cast, and takes its name.
    return sorted(in_bfloat16 + [node.name.partition("-")[0] for node in nodes if node.op == "_ITEXAccMatMul"])
before = converted()
Xpu().load_plugin()
print(json.dumps([before, converted()]))
"""


def requirements_in(text):
    return [Requirement(line) for line in text.splitlines() if line.strip() and not line.startswith("#")]


@pytest.mark.parametrize("device", DEVICES)
def test_the_pins_meet_the_projects_requirements_and_the_devices(device):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = re.search(r"--extra=\{(.*)\}", (PINS / "pin.sh").read_text())[1].split(",")
    texts = [setup["options"]["install_requires"], *(setup["options.extras_require"][extra] for extra in extras)]
    wanted = requirements_in("\n".join([*texts, (PINS / f"{device}.in").read_text()]))
    pins = dict(re.findall(r"^(\S+)==(\S+)", (PINS / f"{device}.txt").read_text(), re.M))
    if device == "hpu":
        assert "tensorflow" not in pins
        pins["tensorflow"] = pins["tensorflow-cpu"]
    for requirement in wanted:
        version = pins.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run launch/requirements/pin.sh"
    # Every device but the XPU has multi_worker, whose hosts find each other through it.
    assert device == "xpu" or "mpi4py" in pins


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("device", DEVICES)
def test_it_imports_and_trains_on_its_cpu(device):
    assert run(in_stack(built_stack(device), "python", "-m", "tf_examples", *TINY)).result["step"] == 2


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["cpu", "gpu", "intel-cpu"])
def test_horovod_builds_and_joins_two_ranks(device):
    if device == "gpu" and not shutil.which("nvcc"):
        pytest.skip("building with NCCL needs nvcc")
    # The tests of `make test` expect no Horovod in the Intel environment that they share.
    folder = build_stack(device, Path("env").absolute()) if device == "intel-cpu" else built_stack(device)
    tf_examples = in_stack(folder, "python", "-m", "tf_examples")
    with Job([*tf_examples, "install", "horovod"], {"HOROVOD_BUILD_CUDA_CC_LIST": "80,90"}) as job:
        assert job.wait(BUILD_SECONDS) == 0, job.stderr
    ask = "import horovod.tensorflow as hvd; from tf_examples.distributed.devices.gpu import horovod_has_nccl; "
    ask += "print([int(bool(hvd.nccl_built())), int(horovod_has_nccl())])"
    assert run(in_stack(folder, "python", "-c", ask)).result == [device == "gpu"] * 2
    result = run(in_stack(folder, *mpirun(2), "python", "-m", "tf_examples", *TINY)).result
    assert (result["strategy"], result["world_size"]) == ("horovod", 2)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_habanas_horovod_passes_its_cmake_probes_and_imports_under_keras_3(tmp_path):
    # SynapseAI's headers come only with its installer. The probe looks for their names, and does not read them.
    (tmp_path / "synapse/include").mkdir(parents=True)
    for header in ("synapse.h", "hccl.h"):
        (tmp_path / "synapse/include" / header).touch()
    cmake = tmp_path / "configure-only"
    cmake.write_text(CONFIGURE_ONLY.format(log=tmp_path / "cmake.log"))
    cmake.chmod(0o755)
    roots = dict.fromkeys(("SYNAPSE_ROOT", "HCL_ROOT"), str(tmp_path / "synapse"))
    folder = build_stack("hpu", tmp_path / "env", {**roots, "HOROVOD_CMAKE": str(cmake)})
    log = (tmp_path / "cmake.log").read_text()
    assert "Found MPI" in log and "Found Tensorflow" in log and "Generating done" in log
    job = run(in_stack(folder, "python", "-c", IMPORT_HABANAS_HOROVOD))
    assert job.wait() == 0, job.stderr
    shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_intels_horovod_has_xpu_kernels_for_the_collectives_of_a_step(tmp_path):
    script = Path(__file__).with_name("kernel_registry.py")
    job = run(in_stack(built_stack("xpu"), "python", script, "XPU", "kernels.json"))
    assert job.wait() == 0, job.stderr
    kernels = json.loads(Path("kernels.json").read_text())
    assert {"HorovodAllreduce", "HorovodGroupedAllreduce", "HorovodAllgather"} <= kernels.keys()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_intels_mixed_precision_rounds_the_update_unless_its_lists_are_ours():
    """The CPU build of the plug-in has the same pass as the XPU build, and reads the same variables."""
    env = {"ITEX_AUTO_MIXED_PRECISION": "1", "ITEX_AUTO_MIXED_PRECISION_DATA_TYPE": "BFLOAT16"}
    before, after = run(in_stack(built_stack("intel-cpu"), "python", "-c", CONVERTED_OPS), env).result
    assert (before, after) == (["gradient", "join", "update"], ["gradient"])
