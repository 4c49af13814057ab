"""TensorFlow 2.15 with Intel's real CPU plug-in, and with Habana's real wheel."""

import json
import re
from pathlib import Path

import pytest
from support import ROOT, distance, in_process, run, stack_python

from tf_examples.config.families import public_families
from tf_examples.distributed.devices import hpu

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

HABANA_NAMES = """
import inspect, tensorflow as tf
from tf_examples.distributed.devices.hpu import import_habana
inspect.signature(import_habana().load_habana_module).bind(allow_op_override=False)
from habana_frameworks.tensorflow.distribute import HPUStrategy
inspect.signature(HPUStrategy).bind()
assert issubclass(HPUStrategy, tf.distribute.Strategy)
"""


def on_stack(python, calls):
    results = run([python, ROOT / "tests/rank_script.py", json.dumps(calls)]).result
    assert [result["error"] for result in results if "error" in result] == []
    return results


def test_the_families_train_with_intels_cpu_plugin():
    tiny = {"recipe": "tiny", "dataset": "synthetic", "steps": 2}
    results = on_stack(stack_python("intel-cpu"), [{"model": family.name, **tiny} for family in public_families()])
    assert all(result["step"] == 2 and result["metrics"]["loss"] is not None for result in results)


def test_a_run_moves_to_the_old_stack_and_back():
    call = {"model": "cifar_cnn", "recipe": "tiny", "set": {"ema_decay": 0.5}, "model_dir": "moved"}
    in_process([{**call, "steps": 2}, {**call, "steps": 6, "model_dir": "stayed"}])
    on_stack(stack_python("intel-cpu"), [{**call, "steps": 4}])
    in_process([{**call, "steps": 6}])
    assert distance("moved", "stayed") < 1e-5


def test_habanas_wheel_has_every_name_and_variable_that_is_used():
    python = stack_python("hpu")
    job = run([python, "-c", HABANA_NAMES])
    assert job.wait() == 0, job.stderr
    (package,) = python.parent.parent.glob("lib/*/site-packages/habana_frameworks")
    ours = set(re.findall(r'"((?:HLS|HABANA|TF_BF16|TF_RECIPE|TF_ALLOW)_\w+)"', Path(hpu.__file__).read_text()))
    assert len(ours) == 5
    for name in ours:
        assert run(["grep", "-rqF", name, package]).wait() == 0, name


@pytest.mark.skipif(hpu.count_cards(), reason="this machine has a Gaudi")
def test_without_the_driver_hpu_is_a_message_and_auto_is_the_cpu():
    train = [stack_python("hpu"), "-m", "tf_examples", "train", "--model=cifar_cnn", "--recipe=tiny"]
    refused = run([*train, "--device=HPU"])
    assert refused.wait() == 2 and "load the habanalabs driver" in refused.stderr
    assert run(train).result["device"] == "cpu"
