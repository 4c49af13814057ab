"""Training again and again in one process, after other TensorFlow work, as in a notebook."""

import sys
from pathlib import Path

import pytest
from support import cli, run

pytestmark = pytest.mark.slow

NOTEBOOK = """
import json, os
import keras, tensorflow as tf

processor = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
keras.Sequential([keras.layers.Dense(2)])(tf.ones([1, 3]))

import tf_examples

def train(**flags):
    try:
        return tf_examples.train("cifar_cnn", data="synthetic", recipe="tiny", steps=1, device="cpu", **flags)
    except tf_examples.UsageError as error:
        return {"error": str(error)}
"""
ALONE = """
results = [train(), train(num_devices=2), train(num_devices=3), train(strategy="multi_worker"), train()]
print(json.dumps(results))
"""
LAUNCHED = """
os.environ["TF_EXAMPLES_OPEN_PORTS"] = "1"
results = [train()]
del os.environ["TF_EXAMPLES_OPEN_PORTS"]
results += [train(), train()]
if json.loads(os.environ["TF_CONFIG"])["task"]["index"] == 0:
    print(json.dumps(results))
"""


def test_only_more_devices_than_tensorflow_has_are_refused():
    first, mirrored, too_many, one_worker, last = run([sys.executable, "-c", NOTEBOOK + ALONE]).result
    assert (first["strategy"], mirrored["strategy"], one_worker["strategy"]) == ("single", "mirrored", "multi_worker")
    assert "started with 2 CPU device(s), and this run needs 3" in too_many["error"]
    assert "num_devices=2, or restart" in too_many["error"]
    assert last["metrics"] == pytest.approx(first["metrics"])


@pytest.mark.exhaustive
def test_a_late_multi_worker_is_refused_only_where_it_needs_tensorflows_server():
    Path("notebook.py").write_text(NOTEBOOK + LAUNCHED)
    with_server, first, second = cli("launch", "--np=2", "--", "notebook.py").result
    assert "multi_worker must start before any TensorFlow" in with_server["error"]
    assert "Start Python again" in with_server["error"]
    assert (first["strategy"], first["world_size"]) == ("multi_worker", 2)
    assert second["metrics"] == pytest.approx(first["metrics"])
